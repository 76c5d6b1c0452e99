"""SIGKILL at random moments. A seed fixes the moments aimed at; the scheduler adds a little of its own."""

import signal
import time
from collections import Counter
from itertools import pairwise

import pytest
from faults.cases import CASES, Undisturbed, case_named
from faults.children import Child, importing, undoing
from faults.size import seeded, sized

from hery_pipelines import get_import

STAGES = ("parse", "validate", "resolve", "write", "report", "undo")
FULL_AIMS = (*STAGES * 3, *["write"] * 5, *["undo"] * 2)
"""25 kills for each of 4 cases on 2 databases."""


def time_steps(work, *arguments):
    """The import's id, and for each stage the seconds from each of its reports to the next."""
    with Child(work, *arguments) as child:
        messages = list(child.messages())
    steps = {}
    for (stage, start, _), (_, end, _) in pairwise(messages):
        steps.setdefault(stage, []).append(end - start)
    assert messages[-1][0] == "done"
    return messages[-1][2], steps


def kill(aim, step, delay, work, *arguments):
    """Kills some seconds after a stage's nth report. Returns the import's id and the stage that it had reached."""
    with Child(work, *arguments) as child:
        seen = []
        for message in child.messages():
            seen.append(message)
            if message[0] == aim and sum(stage == aim for stage, _, _ in seen) == step + 1:
                time.sleep(max(0, message[1] + delay - time.monotonic()))
                child.kill()
        child.process.join()
    stage, _, import_id = seen[-1]
    assert stage == "done" or child.process.exitcode == -signal.SIGKILL
    return import_id, stage


@pytest.mark.parametrize("name", CASES)
def test_killed_import_or_undo_carries_on_to_the_undisturbed_result(engine, name, record_property):
    case, draw = case_named(name), seeded(name, engine.name)
    expected = Undisturbed.of(case, engine)
    import_id, steps = time_steps(importing, case, engine.url)
    steps |= time_steps(undoing, case, engine.url, import_id)[1]
    aims, landed = sized(STAGES if name == "mixed" else ("write", "undo"), FULL_AIMS), Counter()
    for aim in aims:
        (step,) = draw.choices(range(len(steps[aim])), steps[aim])
        delay = draw.uniform(0, steps[aim][step])
        for _ in range(12):
            print(f"Killing {delay:.4f} s after report {step} of {aim}")
            case.set_up(engine)
            if aim == "undo":
                import_id, stage = kill(aim, step, delay, undoing, case, engine.url, case.load(engine).id)
            else:
                import_id, stage = kill(aim, step, delay, importing, case, engine.url)
            halfway = case.rows(engine) not in (expected.before, expected.after)
            if aim != "undo":
                # The last progress comes just before the outcome is recorded.
                ended = ["failed", "completed"] if stage in ("report", "done") else ["failed"]
                assert get_import(import_id, engine).status in ended
                expected.check_import(engine, case.resume(engine, import_id))
            expected.check_undo(engine, import_id)
            if stage == aim:
                landed.update({stage: 1, "with part of the rows written": halfway})
                break
            step, delay = step // 2, delay / 2  # It came too late, so it does not count.
    record_property("kills", dict(landed))
    assert Counter({stage: landed[stage] for stage in STAGES}) == Counter(aims)


@pytest.mark.parametrize("name", sized(["appended"], CASES))
def test_import_that_is_killed_again_and_again_still_ends_as_if_undisturbed(engine, name):
    case, draw = case_named(name), seeded(name, engine.name)
    expected = Undisturbed.of(case, engine)
    import_id, stage, kills = None, "write", -1
    while stage == "write":
        step, delay = draw.randint(1, 3), draw.uniform(0, 0.01)
        import_id, stage = kill("write", step, delay, importing, case, engine.url, import_id)
        kills += 1
    assert kills > 0
    expected.check_import(engine, case.resume(engine, import_id))
    expected.check_undo(engine, import_id)
