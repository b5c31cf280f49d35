"""Ways to run the pipeline over many runs. They divide or repeat the work, and decide nothing.

`batch` runs one command: it reads ahead in a `pool`, creates new runs together by `grouping`, and writes in `threads`.
`entities` and `relinking` then see to what belongs to no run. `self_sync_guard` keeps a push from reading what it
writes, and `fragment_hint` adds the notes about `--join`.

`follow` is the batch that `watch` and the callback repeat. `cluster` divides one among Dask workers, and `checking`
takes an archive through `check`.
"""
