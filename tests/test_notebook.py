"""The tour, and kernels defined in cells, in a real IPython kernel."""

import nbformat
from nbclient import NotebookClient

from support import ROOT


def test_the_tour_runs_and_an_uncaught_error_is_short_and_located():
    notebook = nbformat.read(ROOT / "notebooks/01-tour.ipynb", as_version=4)
    broken = '@T.function\ndef f(A: T.Tensor((2,), "int32")):\n    A[0, 1] = 1'
    notebook.cells.append(
        nbformat.v4.new_code_cell(broken, metadata={"tags": ["raises-exception"]})
    )
    NotebookClient(notebook, timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert "error[bad-assignment]" in text and "thread 232 of block 3" in text
    assert "for (int step = 0; step < 5; ++step)" in text
    assert any(output.get("data", {}).get("text/plain") == "True" for output in outputs)
    traceback = outputs[-1]["traceback"]
    assert traceback[0].startswith("error[rank-mismatch]") and "--> Cell In[" in traceback[1]
    assert len(traceback) < 10
