"""Reading and writing files, so that errors name the file and no file of the user's is lost.

- `access` reads with a size limit, writes atomically, and refuses to replace others' files.
- `kinds` and `firmware` recognise the files that edgeevo wrote.
- `template_cache` keeps compiled templates between commands.
- `log_file` reads columns of numbers from users' logs, with the parts in `log_parsing`.
"""
