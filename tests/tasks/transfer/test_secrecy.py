"""What a target, even one that runs the server, can learn about the labels of the shared rows.

Each trial also runs unprotected, where the source teaches the labels and reports metrics on them.
"""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from support_tables import write_job

from fedguild.data.data_set import DataSet
from fedguild.data.shared_rows import read_rows
from fedguild.jobs.runner import run_job
from fedguild.runtime.link import Link
from fedguild.tasks.transfer import encoder as transfer_encoder
from fedguild.tasks.transfer.student import Student
from fedguild.tasks.transfer.teacher import Teacher

CANCER = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
CANCER = (
    CANCER.sample(frac=1, random_state=0).assign(id=range(len(CANCER))).set_index("id", drop=False)
)
SOURCE = CANCER[:300].filter(regex="^mean|^id$|^y$")
TARGET = CANCER[240:].filter(regex="^worst|^id$")
SHARED = SOURCE.index >= 240
WRONG = SHARED & (SOURCE.index % 4 == 0)
MISLABELLED = SOURCE.assign(y=(SOURCE["y"] + WRONG) % 2)


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer_encoder, "_FEWEST_STEPS", 30)
        yield


def target_view(folder, source, *, protected=True):
    """What the target decrypts or is told in the clear, and what the server publishes."""
    view = {"lessons": [], "sent": []}
    learn, send, train = Student.learn, Link.send, Teacher.train

    def record_lesson(student, shared, product, totals):
        basis = student.basis.values[shared]
        view["lessons"].append({"basis": basis, "product": product, **vars(totals)})
        learn(student, shared, product, totals)

    def record_message(link, recipient, message):
        if link.name == "source":
            view["sent"].append((type(message).__name__, getattr(message, "scale", None)))
        send(link, recipient, message)

    def teach_labels(teacher, shared):
        train(teacher, shared)
        teacher.predictions = teacher.labels.values

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Student, "learn", record_lesson)
        patch.setattr(Link, "send", record_message)
        patch.setattr(Teacher, "train", train if protected else teach_labels)
        job = write_job(folder, "transfer", {"source": source, "target": TARGET})
        summary = run_job(job, folder / "run")
    return view | {"summary": (summary.metrics, summary.contributions, summary.notes)}


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """With a quarter of the shared labels wrong, by whether the run was protected."""
    return {
        protected: target_view(tmp_path_factory.mktemp("view"), MISLABELLED, protected=protected)
        for protected in (True, False)
    }


def solved_for(lesson):
    """With fewer shared rows than basis columns, the sums have one solution."""
    centred = np.linalg.lstsq(lesson["basis"].T, lesson["product"], rcond=1e-6)[0]
    return (centred + lesson["mean"])[:, 1]


def test_solving_the_sums_shows_no_wrong_label(views):
    """The target knows every true class, and suspects the rows where its solution differs."""
    found = {
        protected: roc_auc_score(
            WRONG[SHARED], np.abs(solved_for(view["lessons"][-1]) - SOURCE["y"][SHARED])
        )
        for protected, view in views.items()
    }
    assert found[True] < 0.7
    assert found[False] > 0.99


def test_the_summary_says_that_few_rows_give_each_prediction_away(views):
    lesson = views[False]["lessons"][-1]  # whose teacher predicts the labels, which are known here
    found = solved_for(lesson)
    assert np.corrcoef(found, MISLABELLED["y"][SHARED])[0, 1] > 0.99
    assert any("fewer than 384 shared training rows" in note for note in views[True]["summary"][2])


@pytest.mark.parametrize(
    "labels",
    [SOURCE["y"], SOURCE["y"].astype("Int64").mask(SHARED), SOURCE["y"].mask(WRONG, 7)],
    ids=["right", "absent", "of another class"],
)
def test_the_view_is_the_same_whatever_the_shared_labels_are(views, tmp_path, labels):
    np.testing.assert_equal(target_view(tmp_path, SOURCE.assign(y=labels)), views[True])


def test_unprotected_every_part_of_the_view_shows_the_labels(views, tmp_path):
    right = target_view(tmp_path, SOURCE, protected=False)
    for part, seen in views[False].items():
        with pytest.raises(AssertionError):
            np.testing.assert_equal(right[part], seen)


def test_a_cross_fitted_teacher_predicts_a_row_without_its_label(tmp_path):
    def predictions(source):
        source.to_csv(tmp_path / "source.csv", index=False)
        teacher = Teacher(read_rows(tmp_path / "source.csv", DataSet(label="y")), "y")
        teacher.train(np.arange(len(source)))
        assert teacher.labels.classes == ("0", "1")
        return teacher.predictions

    source = SOURCE[:60].assign(y=SOURCE["y"].mask(SOURCE.index == 1, 7))  # a slip is no class
    flipped = source.assign(y=source["y"].mask(source.index == 0, 1 - source["y"]))
    changed = (predictions(source) != predictions(flipped)).any(axis=1)
    assert changed.any()
    assert not changed[0]
