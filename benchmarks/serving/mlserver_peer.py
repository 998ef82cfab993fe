"""A bundle's graph as an MLServer model. This runs in MLServer's own environment.

Run as a script, it turns JSON inputs on standard input into requests, as hex, one a line.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.grpc import dataplane_pb2
from mlserver.types import InferenceRequest, InferenceResponse


class Mechanism(MLModel):
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession("graph.onnx", options)
        self._outputs = [each.name for each in self._session.get_outputs()]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        feed = {given.name: NumpyCodec.decode_input(given) for given in payload.inputs}
        if "codes" in feed:  # MLServer batches along the first axis.
            feed["codes"] = feed["codes"].T
        found = self._session.run(None, feed)
        outputs = list(map(NumpyCodec.encode_output, self._outputs, found))
        return InferenceResponse(model_name=self.name, outputs=outputs)


if __name__ == "__main__":
    for number, inputs in enumerate(json.load(sys.stdin)):
        request = dataplane_pb2.ModelInferRequest(model_name="mechanism", id=f"request-{number}")
        for name, values in inputs.items():
            array = np.array(values)
            whole = array.dtype.kind == "i"
            datatype = "INT64" if whole else "FP64"
            contents = request.inputs.add(name=name, datatype=datatype, shape=array.shape).contents
            (contents.int64_contents if whole else contents.fp64_contents).extend(array.ravel())
        print(request.SerializeToString().hex())
