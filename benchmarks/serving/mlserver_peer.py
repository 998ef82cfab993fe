"""A bundle's mechanism graph as an MLServer model. This runs in MLServer's own environment.

Run as a script, it turns JSON bid tables on standard input into requests, as hex, one a line.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.grpc import dataplane_pb2
from mlserver.types import InferenceRequest, InferenceResponse


class Mechanism(MLModel):
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession("mechanism.onnx", options)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        feed = {given.name: NumpyCodec.decode_input(given) for given in payload.inputs}
        allocation, premiums = self._session.run(None, feed)
        outputs = [
            NumpyCodec.encode_output("allocation", allocation),
            NumpyCodec.encode_output("premiums", premiums),
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)


if __name__ == "__main__":
    for number, bids in enumerate(json.load(sys.stdin)):
        request = dataplane_pb2.ModelInferRequest(model_name="mechanism", id=f"request-{number}")
        seats, slots = len(bids), len(bids[0])
        for name, shape, values in [
            ("bids", [1, seats, slots], [price for row in bids for price in row]),
            ("floors", [1, slots], [0.0] * slots),
        ]:
            tensor = request.inputs.add(name=name, datatype="FP64", shape=shape)
            tensor.contents.fp64_contents.extend(values)
        print(request.SerializeToString().hex())
