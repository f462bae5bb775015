"""The emulated GPU can queue only operators, so it runs Dynamo's graph as it is."""

import torch._inductor.compile_fx

torch._inductor.compile_fx.compile_fx = lambda graph, inputs, **_: graph.forward
