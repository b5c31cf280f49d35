"""`push` and `verify` for what a store holds apart from its runs.

`projects` makes and renames the projects before the runs. After the runs, `mirror` takes each kind of entity, follows
renames and names deletions. Both hand the entities to `transfer`, which gives them to `push` or `verify` in chunks.
`pairs` has the types and the steps that those share.
"""
