"""Excel workbooks. The libraries are slow to import, so only a batch that has a workbook imports them.

`sheets` loads the file, `cells` formats a cell as text, `reading` finds the table, and `writing` writes the output.
"""
