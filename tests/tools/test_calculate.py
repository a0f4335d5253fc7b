import pytest

from forkcli.protocol.errors import ToolError
from forkcli.tools.calculate import evaluate


@pytest.mark.parametrize(
    "expression, printed",
    [
        ("1234231 * 1234231", "1523326161361"),
        ("12345 / 451341", "0.027351824895145798"),
        ("(10 ** 30 + 2) / 3 ", "333333333333333333333333333334"),
        ("2^10 × 1,000 − 1", "1023999"),
        ("max(1,200) + sqrt(16)", "204.0"),
    ],
)
def test_answers(expression, printed):
    assert repr(evaluate(expression)) == printed


@pytest.mark.parametrize(
    "expression",
    [
        "1/0",
        "9**9**9",
        "factorial(10**9)",
        "__import__('os')",
        "().__class__",
        "'a' * 9",
        "(-1) ** 0.5",
        "1e308 * 10",
        "",
        "-" * 9000 + "1",
        "sqrt(-1)",
    ],
)
def test_refusals(expression):
    with pytest.raises(ToolError):
        evaluate(expression)
