from flowsift.labels.queue_editor import QueueEditor
from tests.helpers.flow_factories import format_csv, write_file
from tests.helpers.label_files import QUEUE
from tests.helpers.queue_files import read_queue


def test_editor_preserves_ambiguous_label(tmp_path):
    queue = write_file(tmp_path, format_csv(QUEUE).replace("benign", "bengin"), "queue.csv")
    QueueEditor(str(queue)).record_label("dos")
    assert [row["label"] for row in read_queue(queue)][:2] == ["bengin", "dos"]
