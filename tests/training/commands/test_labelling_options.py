from flowsift.readers.layout_detection import LabelOptions
from training.active_learning.session import LabellingRequest
from training.commands.labelling_options import format_train_command


def test_train_command_repeats_the_label_options():
    request = LabellingRequest(
        files=["new"],
        labelled_files=["old"],
        label_options=LabelOptions("truth", ("all fine",)),
        class_mode="binary",
    )
    assert format_train_command(request, "q.csv") == (
        "flowsift train old --unlabeled new --labels q.csv --label-column truth "
        "--benign-label 'all fine' --classes binary --name NAME --promote"
    )
