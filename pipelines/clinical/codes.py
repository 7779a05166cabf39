"""The coded terms for lesions and ducts. What no public scheme confirms is in our private one."""

from pipelines.findings import Code, Quantity, private

ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
MASS = Code("4147007", "SCT", "Mass")
PANCREATIC_DUCT = Code("69930009", "SCT", "Pancreatic duct")
BILE_DUCT = Code("79741001", "SCT", "Common bile duct")

_MM = Code("mm", "UCUM", "mm"), "mm", 0
LONG_AXIS = Quantity("long_axis_mm", "Long axis", Code("103339001", "SCT", "Long axis"), *_MM)
SHORT_AXIS = Quantity("short_axis_mm", "Short axis", Code("103340004", "SCT", "Short axis"), *_MM)
GREATEST = Quantity("greatest_mm", "Greatest in 3D", private("Greatest diameter in 3D"), *_MM)
CALIBRE = Quantity("calibre_mm", "Calibre", Code("81827009", "SCT", "Diameter"), *_MM)
AGAINST_GLAND = Quantity(
    "against_gland_hu",
    "Against the gland",
    private("Attenuation minus the gland's", "AGAINST_GLAND"),
    Code("[hnsf'U]", "UCUM", "Hounsfield unit"),
    "HU",
    0,
)
CONFIDENCE = Quantity(
    "confidence_percent",
    "Model's confidence",
    Code("111012", "DCM", "Certainty of Finding"),
    Code("%", "UCUM", "Percent"),
    "%",
    0,
)
