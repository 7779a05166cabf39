"""How pathology reports spell the four cystic neoplasms and the grades of the mucinous ones."""

NEOPLASM_SPELLINGS = {
    "IPMN": ["intraductal papillary mucinous neoplasm", "BD-IPMN", "MD-IPMN", "MT-IPMN"],
    "MCN": ["mucinous cystic neoplasm", "mucinous cystadenoma"],
    "SCN": ["serous cystic neoplasm", "serous cystadenoma", "SCA"],
    "SPN": ["solid pseudopapillary neoplasm", "solid pseudopapillary tumour", "SPT", "SPEN"],
}
GRADE_SPELLINGS = {
    "precancerous": ["premalignant", "benign", "low", "low-grade", "low-grade dysplasia", "LGD"],
    "malignant": [
        *("high", "high-grade", "high-grade dysplasia", "HGD"),
        *("invasive", "invasive carcinoma", "carcinoma"),
    ],
    "unknown": [],
}
