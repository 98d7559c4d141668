"""What a target needs of a file. One Draft is exported once for each Form."""

from quantbench.record import Record


class Form(Record):
    name: str
    # Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits; 7-bit weights always fit.
    weight_bits: int = 8
    # Signed activations, zero points of 0 and float biases, where others take uint8 and int32.
    symmetric: bool = False
    # Whether integer kernels need a QuantizeLinear after them, and not only before.
    quantized_outputs: bool = True
    dynamic_activations: bool = True
    float_formats: tuple[str, ...] = ()  # those that the target computes in, besides float32


CPU_WITH_DOT_PRODUCTS = Form(name="cpu-8bit")
CPU_WITHOUT_VNNI = Form(name="cpu-7bit", weight_bits=7)
TENSORRT = Form(
    name="tensorrt",
    symmetric=True,
    quantized_outputs=False,
    dynamic_activations=False,
    float_formats=("fp16", "bf16"),
)
