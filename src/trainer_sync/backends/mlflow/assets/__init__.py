"""A run's images, tables and the rest: one module a native form, and `native_forms` over them all.

`base` has what the forms share. The forms are `images` with `captions`, `tables` with `cells` and `table_tag`,
`folders`, `system` and `linked`.
"""
