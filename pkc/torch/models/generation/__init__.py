"""Makes the text of transformers' `generate` depend on its prompt, its options and its seed alone.

`hooks` lists the steps of `generate` that the block wraps. One step leaves notes for a later one on the call's own
copy of the generation config, in attributes that begin with `_pkc_`, so calls in different threads share nothing.
"""
