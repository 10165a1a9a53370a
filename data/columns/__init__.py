"""One file for each kind of column: how it is recognised, stored, fitted, applied and exported.

`survey` gathers what each kind needs to know of a column, and `schema` decides kinds and roles from that.
"""
