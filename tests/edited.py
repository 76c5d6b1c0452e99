"""An export as a person edits it."""

import csv
import io

from workbooks import opened

from hery_pipelines.formats.base import BASE_SHEET


class Edited:
    """`rows` are dictionaries by heading, which a test may change in any way."""

    def __init__(self, app, resource, file_format, **options):
        self.app, self.resource, self.format = app, resource, file_format
        content = app.dump(resource, format=file_format, editable=True, **options)
        if file_format == "csv":
            self.rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        else:
            self.book = opened(content)
            self.hidden = self.book[BASE_SHEET]
            titles, *rows = self.book.active.values
            self.rows = [dict(zip(titles, row, strict=True)) for row in rows]

    def content(self):
        titles = list(dict.fromkeys(title for row in self.rows for title in row))
        table = [titles, *([row.get(title) for title in titles] for row in self.rows)]
        if self.format == "csv":
            csv.writer(text := io.StringIO()).writerows(table)
            return text.getvalue().encode()
        self.book.active.delete_rows(1, self.book.active.max_row)
        for row in table:
            self.book.active.append(row)
        self.book.save(file := io.BytesIO())
        return file.getvalue()

    def load(self, **options):
        return self.app.load(self.content(), self.resource, format=self.format, **options)

    def sync(self, **options):
        return self.load(mode="sync", max_deleted="100%", **options)
