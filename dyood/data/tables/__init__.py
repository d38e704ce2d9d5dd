"""Users' files, in and out: reading, columns, dates, queries and writing."""
