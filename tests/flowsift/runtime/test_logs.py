import logging

from flowsift.runtime.logs import log_to_stderr
from flowsift.runtime.parallel import map_in_order

logger = logging.getLogger("training.example")


def test_messages_are_sanitized_and_written_once(capsys):
    with log_to_stderr():
        logger.info("reading %s", "s3://user:secret@bucket/\x1b[2J")
        logger.debug("hidden")
    logger.info("after the handler's removal")
    assert capsys.readouterr() == ("", "reading s3://user:***@bucket/\\x1b[2J\n")


def test_worker_processes_use_the_handler(capfd):
    with log_to_stderr():
        list(map_in_order(logger.info, ["from a worker\x07"], processes=2))
    assert capfd.readouterr().err == "from a worker\\x07\n"
