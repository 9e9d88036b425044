"""`flowsift label`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from flowsift.cli.output import print_message
from flowsift.errors import FlowsiftError
from flowsift.labels.queue_editor import QueueEditor, QueueItem
from flowsift.readers.layout_detection import FINGERPRINT_PATTERN, is_queue_file
from training.active_learning.session import LabellingSession, format_label_counts
from training.commands.label_prompt import QUIT, SKIP, UNDO, LabelPrompt, normalize_label
from training.commands.labelling_options import (
    add_labelling_options,
    build_labelling_request,
    format_train_command,
)

QUERY_BATCH_SIZE = 20
DEFAULT_AUDIT_SIZE = 200


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--output",
    metavar="QUEUE.csv",
    help="Where answers are saved. If it exists, labelling resumes.  [default: labels.csv]",
)
@click.option("--count", type=click.IntRange(1), help="Stop after this many flows.  [default: on q]")
@add_labelling_options
def command(files: tuple[str, ...], output: str | None, count: int | None, **labelling_options: Any) -> None:
    """Label flows in the terminal, one key each. Every answer is saved immediately.

    Unlabelled rows of --output come first. Then flows are selected from FILE, twenty at a time, based
    on the answers so far. FILE may instead be one queue, which is labelled without its logs.
    """
    if len(files) == 1 and not output and is_queue_file(files[0]):
        output, files = files[0], ()
    output = output or "labels.csv"
    editor = QueueEditor(output)
    if not files and not editor.exists:
        raise FlowsiftError(f"there is no queue {output}; give log files, or name a queue with --output")
    request = build_labelling_request(files, audit_size=count or DEFAULT_AUDIT_SIZE, **labelling_options)
    session, existing_labels = None, [rule.label for rule in editor.rules]
    if files:
        label_files = [*request.label_files, output] if editor.exists else request.label_files
        session = LabellingSession(replace(request, label_files=label_files))
    prompt = LabelPrompt([*existing_labels, *(session.class_names if session else ())])
    with suppress(KeyboardInterrupt):
        _run_prompt_loop(editor, session, prompt, count)
    print_message("")
    all_labels = map(normalize_label, existing_labels + [item.label for item in editor.labelled_items])
    print_message(f"{output} holds: {format_label_counts(all_labels) or 'no labels'}.")
    if editor.exists:
        print_message(f"Next: {format_train_command(request, output)}")


def _run_prompt_loop(
    editor: QueueEditor, session: LabellingSession | None, prompt: LabelPrompt, count: int | None
) -> None:
    existing_count = sum(bool(rule.label) for rule in editor.rules)
    while len(editor.labelled_items) != count:
        if session and not editor.pending_items:
            print_message("Selecting flows...")
            answers = {_parse_fingerprint(item): item.label for item in editor.labelled_items}
            editor.pending_items += map(QueueItem, session.select_queries(QUERY_BATCH_SIZE, answers))
        if not editor.pending_items:
            print_message("There is nothing more to ask.")
            return
        labelled_count = existing_count + sum(item.label != SKIP for item in editor.labelled_items)
        answer = prompt.read_label(editor.pending_items[0].queue_row, f"{labelled_count:,} labelled")
        if answer == QUIT:
            return
        if answer != UNDO:
            editor.record_label(answer)
            click.secho(f"  = {answer}", fg="green", err=True)
        elif editor.labelled_items:
            print_message(f"  Undone: {editor.labelled_items[-1].label}")
            editor.undo_label()
        else:
            print_message("  No answer from this run to undo.")


def _parse_fingerprint(item: QueueItem) -> int:
    match = FINGERPRINT_PATTERN.search(item.queue_row["fingerprint"])
    assert match  # rows without a fingerprint are never prompted for
    return int(match[3], 16)
