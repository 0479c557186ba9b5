"""Opens a notebook in the test editor, as VS Code does."""


def open_notebook(client, name, texts):
    """Gives the URI of each cell."""
    path = (client.folder / name).as_posix()
    cells = [f"vscode-notebook-cell:{path}#{number}" for number in range(len(texts))]
    book = {"uri": client.uri(name), "version": 1, "notebookType": "jupyter-notebook"}
    params = {
        "notebookDocument": book | {"cells": [{"kind": 2, "document": uri} for uri in cells]},
        "cellTextDocuments": [
            {"uri": uri, "version": 1, "languageId": "python", "text": text}
            for uri, text in zip(cells, texts, strict=True)
        ],
    }
    client.send("notebookDocument/didOpen", params)
    return cells
