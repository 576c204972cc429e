"""The floor, and the table of times."""

import unittest

from tools.bench.floor import floor_microseconds
from tools.bench.jobs import PEERS, Result, contender_name
from tools.bench.report import timing_table


def timed(name: str, contender: str, microseconds: float, *faults: str) -> Result:
    result = Result(name, "", contender, list(faults), kernel_count=1, at_hints=True)
    result.microseconds, result.floor_microseconds = microseconds, 100
    return result


def words(lines: list[str]) -> list[str]:
    return [" ".join(line.split()) for line in lines]


class ReportTest(unittest.TestCase):
    def test_the_floor_is_the_larger_time(self) -> None:
        self.assertEqual(floor_microseconds(6_000_000, 800_000_000, 3e6), 2)
        self.assertEqual(floor_microseconds(6_000_000, 8_000_000_000, 3e6), 10)

    def test_ratios_and_their_means(self) -> None:
        results = [timed("a", "fusec", 100), timed("a", "eager", 200), timed("a", "tuned", 400)]
        results += [timed("b", "fusec", 400), timed("b", "eager", 200), timed("b", "tuned", 100)]
        expected = [
            "us (kernels) /floor floor fusec eager tuned fusec/peer",
            "a 100.0 100.0 (1) 1.00 200.0 (1) 2.00 400.0 (1) 4.00 0.50",
            "b 100.0 400.0 (1) 4.00 200.0 (1) 2.00 100.0 (1) 1.00 4.00",
            "geometric mean 2.00 2.00 2.00 1.41",
        ]
        self.assertEqual(words(timing_table(results, [""])), expected)

    def test_a_wrong_column_is_never_the_fastest(self) -> None:
        results = [timed("a", "fusec", 200), timed("a", "fusec -x", 100, "y: wrong")]
        results.append(Result("a", "", "fusec -y", ["no launch"]))
        lines = words(timing_table(results, ["", "-x", "-y"]))
        self.assertEqual(lines[:3], ["#1: fusec", "#2: fusec -x", "#3: fusec -y"])
        self.assertEqual(lines[4], "a 100.0 200.0 (1) 2.00 WRONG 100.0 (1) 1.00 FAILED #1")

    def test_many_columns_stay_short(self) -> None:
        flag_sets = [f"--some-long-flag={i} --and-another-long-flag={i}" for i in range(10)]
        contenders = [*map(contender_name, flag_sets), *PEERS]
        results = [
            timed(f"a_graph_with_a_name_{i}", c, 1234) for i in range(13) for c in contenders
        ]
        self.assertLess(len("\n".join(timing_table(results, flag_sets))), 8000)
