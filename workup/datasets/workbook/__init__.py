"""Excel's workbooks. The libraries take a while to load, so only a batch that has a workbook imports them.

`sheets` loads the file, `cells` says what a cell shows, `reading` finds the table, and `writing` makes the output.
"""
