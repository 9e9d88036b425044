"""Creates the output that the `output` setting names."""

from flowsift.errors import FlowsiftError
from flowsift.outputs.base import Output
from flowsift.outputs.elasticsearch import ElasticsearchOutput
from flowsift.outputs.file import FileOutput
from flowsift.outputs.settings import OutputSettings, get_variable_name
from flowsift.outputs.splunk import SplunkOutput
from flowsift.outputs.stdout import StdoutOutput
from flowsift.outputs.webhook import WebhookOutput

OUTPUTS: frozendict[str, type[Output]] = frozendict(
    {
        "stdout": StdoutOutput,
        "file": FileOutput,
        "webhook": WebhookOutput,
        "splunk": SplunkOutput,
        "elasticsearch": ElasticsearchOutput,
        "opensearch": ElasticsearchOutput,
    }
)
_OUTPUT_SPECIFIC_SETTINGS = sorted(
    {name for output in OUTPUTS.values() for name in (*output.required_settings, *output.optional_settings)}
)


def create_output(settings: OutputSettings) -> Output:
    """Validate `settings` for their output and construct it, without opening a connection."""
    output_class = OUTPUTS.get(settings.output)
    if output_class is None:
        raise FlowsiftError(f"{get_variable_name('output')}: expected one of {', '.join(OUTPUTS)}")
    for name in _OUTPUT_SPECIFIC_SETTINGS:
        is_set = getattr(settings, name) is not None
        if name in output_class.required_settings and not is_set:
            raise FlowsiftError(f"The {settings.output} alert output needs {get_variable_name(name)}.")
        if is_set and name not in (*output_class.required_settings, *output_class.optional_settings):
            raise FlowsiftError(
                f"The {settings.output} alert output does not use {get_variable_name(name)}. "
                f"Unset it, or change {get_variable_name('output')}."
            )
    return output_class(settings)
