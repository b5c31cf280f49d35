"""A run's images, tables and the rest: one module a native form, and `native_forms` over them all."""
