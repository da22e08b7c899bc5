"""The parts of `log_file.read_columns`.

- `table` is the result, and converts units.
- `names` matches the wanted names to a file's columns.
- `csv_layout` finds a text file's separator and header, and `csv_rows` reads the rows under it.
- `csv_numbers` turns those cells into numbers.
- `array_files` reads .mat and .npz files.
"""
