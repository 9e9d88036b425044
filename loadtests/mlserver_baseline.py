"""The MLServer peer: a custom runtime that scores an encoded feature matrix."""

from pathlib import Path

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse

from loadtests.peer_model import load_peer_model


class PeerRuntime(MLModel):
    async def load(self) -> bool:
        parameters = self.settings.parameters
        self._model = load_peer_model(Path(parameters.uri), parameters.extra["engine"])
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        labels, scores = self._model.score_matrix(NumpyCodec.decode_input(payload.inputs[0]))
        outputs = [NumpyCodec.encode_output("label", labels), NumpyCodec.encode_output("score", scores)]
        return InferenceResponse(model_name=self.name, outputs=outputs)
