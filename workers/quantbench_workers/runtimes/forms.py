"""What a target needs of a file. One Draft is exported once for each Form."""

from typing import Self

from quantbench.record import Record


class QdqStyle(Record):
    """The part of a Form that changes what is calibrated, so that a Draft is built for it."""

    # Signed activations, zero points of 0 and float biases, where others take uint8 and int32.
    symmetric: bool = False
    # Whether integer kernels need a QuantizeLinear after them, and not only before.
    quantized_outputs: bool = True
    dynamic_activations: bool = True
    # Whether integers may be stored where no product reads them: in a table, or packed in 4 bits.
    integer_storage: bool = True


# All that TensorRT takes. fp8, and int8 with 16-bit floats between, are written so for any target.
GPU_STYLE = QdqStyle(
    symmetric=True, quantized_outputs=False, dynamic_activations=False, integer_storage=False
)


class Form(QdqStyle):
    name: str
    summary: str
    # Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits; 7-bit weights always fit.
    weight_bits: int = 8
    # Whether block-wise weights are written as onnxruntime's MatMulNBits, or else as standard ONNX.
    packed_products: bool = True
    half_cache: bool = False  # whether a language model's attention needs float16
    float_formats: tuple[str, ...] = ()  # those that the target computes in, besides float32
    # Those that it loads but computes in float32. Any other format is emulated in the file.
    accepted_float_formats: tuple[str, ...] = ("fp16", "fp8")
    # The operators that it has bfloat16 kernels for. None: all that ONNX allows it for.
    bf16_operators: tuple[str, ...] | None = None

    @property
    def style(self) -> QdqStyle:
        return QdqStyle(**{name: getattr(self, name) for name in QdqStyle.model_fields})

    def loads(self, float_format: str) -> bool:
        return float_format in (*self.float_formats, *self.accepted_float_formats)

    def computing_in(self, float_format: str) -> Self:
        return self.model_copy(update={"float_formats": (*self.float_formats, float_format)})

    def emulating(self) -> Self:
        """A Form whose files round as a real device would, which accepted ones do not."""
        return self.model_copy(update={"accepted_float_formats": ()})


CPU_WITH_DOT_PRODUCTS = Form(
    name="cpu-8bit",
    summary="for processors with VNNI or Arm's dot products. For older x86, set weight_bits: 7.",
)
CPU_WITHOUT_VNNI = Form(
    name="cpu-7bit", summary="7-bit weights, which overflow on no processor.", weight_bits=7
)
TENSORRT = Form(
    name="tensorrt",
    summary="symmetric int8 with float biases, and real 16-bit floats.",
    **dict(GPU_STYLE),
    packed_products=False,
    half_cache=True,
    float_formats=("fp16", "bf16"),
)
ONNXRUNTIME_CUDA = TENSORRT.model_copy(
    update={
        "name": "onnxruntime-cuda",
        "summary": "symmetric int8, and real 16-bit floats wherever the provider has a kernel.",
        # A test holds these to the provider's own registry.
        "bf16_operators": tuple(
            """Abs Add ArgMax ArgMin Attention AveragePool Cast Concat Conv Cos DeformConv Div
            Dropout Erf Exp Expand Flatten Gather GatherElements GatherND Gelu Gemm HardSigmoid
            HardSwish Identity IsInf IsNaN LayerNormalization Loop LpNormalization MatMul Max Min
            Mod Mul Neg Pad Pow RMSNormalization RandomNormalLike RandomUniformLike ReduceMean
            ReduceSum Relu Reshape RoiAlign RotaryEmbedding Scan ScatterElements ScatterND Shape
            Sigmoid Sign Sin Size Slice Softmax Softplus Softsign Split Sqrt Squeeze Sub Sum Tanh
            Tile Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
        ),
    }
)
TORCH = Form(
    name="torch",
    summary="symmetric int8 with float biases, for torch's products, and real 16-bit floats.",
    symmetric=True,
    quantized_outputs=False,
    dynamic_activations=False,  # on a GPU, finding a range takes a dozen launches
    float_formats=("fp16", "bf16"),
)
TORCH_CPU = TORCH.model_copy(update={"name": "torch-cpu", "dynamic_activations": True})
TORCH_CPU_WITHOUT_VNNI = TORCH_CPU.model_copy(update={"name": "torch-cpu-7bit", "weight_bits": 7})
TVM_CUDA = Form(
    name="tvm-cuda",
    summary="symmetric int8, which is what dp4a multiplies, and real fp16.",
    symmetric=True,
    quantized_outputs=False,
    packed_products=False,
    float_formats=("fp16",),
)
