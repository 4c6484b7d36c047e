"""Plain names and units for the built-in sources' inputs, and for the stroke trial's codes."""

SOURCES = {
    "synthetic": "Simulated cohort",
    "physionet2012": "PhysioNet 2012",
    "physionet2019": "PhysioNet 2019",
    "ist": "International Stroke Trial",
    "meds": "MEDS dataset",
    "eicu": "eICU",
    "eicu_demo": "eICU demo",
    "table": "Your own tables",
    "yaib": "YAIB cohort",
}
FEATURES = {
    "map": "MAP",
    "diastolic_bp": "diastolic BP",
    "systolic_bp": "systolic BP",
    "spo2": "SpO2",
    "fio2": "FiO2",
    "ph": "pH",
    **{
        name.lower(): name
        for name in ("SaO2", "PaO2", "PaCO2", "EtCO2", "WBC", "BUN", "AST", "PTT")
    },
    **{f"gcs_{part}": f"GCS {part}" for part in ("total", "eyes", "motor", "verbal")},
    # The International Stroke Trial's codes.
    "RSBP": "systolic BP",
    "RDELAY": "time since the stroke",
    "RCONSC": "consciousness",
    "RSLEEP": "stroke noted on waking",
    "RATRIAL": "atrial fibrillation",
    "RVISINF": "infarct visible on CT",
    "STYPE": "type of stroke",
    "RDEF1": "face deficit",
    "RDEF2": "arm or hand deficit",
    "RDEF3": "leg or foot deficit",
    "RDEF4": "dysphasia",
    "RDEF5": "hemianopia",
    "RDEF6": "visuospatial disorder",
    "RDEF7": "brainstem signs",
    "RDEF8": "other deficit",
}
#: Levels by their code, or by `input=code` where the meaning is that input's own.
LEVELS = {
    "Y": "yes",
    "N": "no",
    "RCONSC=F": "fully alert",
    "RCONSC=D": "drowsy",
    "RCONSC=U": "unconscious",
    "STYPE=TACS": "total anterior",
    "STYPE=PACS": "partial anterior",
    "STYPE=POCS": "posterior",
    "STYPE=LACS": "lacunar",
    "STYPE=OTH": "other",
    **{f"RDEF{number}=C": "cannot be assessed" for number in range(1, 9)},
}
#: Inputs of these names are read in these units, or converted to them.
UNITS = {
    **dict.fromkeys(
        ("map", "diastolic_bp", "systolic_bp", "RSBP", "etco2", "paco2", "pao2"), "mmHg"
    ),
    **dict.fromkeys(("heart_rate", "respiratory_rate"), "per minute"),
    **dict.fromkeys(("RDELAY", "hours_before_icu"), "hours"),
    "spo2": "%",
    "fio2": "as a fraction",
    **dict.fromkeys(("glucose", "bilirubin", "bilirubin_direct", "bun", "calcium"), "mg/dL"),
    **dict.fromkeys(("cholesterol", "creatinine", "fibrinogen", "magnesium", "phosphate"), "mg/dL"),
    "temperature": "°C",
    "age": "years",
    "height": "cm",
    "weight": "kg",
}
#: Each source's regions, by their codes.
REGIONS = {
    "ist": {
        "ARGE": "Argentina",
        "AUSL": "Australia",
        "AUST": "Austria",
        "BELG": "Belgium",
        "BRAS": "Brazil",
        "CANA": "Canada",
        "CHIL": "Chile",
        "CZEC": "Czech Republic",
        "DENM": "Denmark",
        "EIRE": "Ireland",
        "FINL": "Finland",
        "FRAN": "France",
        "GREE": "Greece",
        "HONG": "Hong Kong",
        "HUNG": "Hungary",
        "INDI": "India",
        "ISRA": "Israel",
        "ITAL": "Italy",
        "JAPA": "Japan",
        "NETH": "Netherlands",
        "NEW": "New Zealand",
        "NORW": "Norway",
        "POLA": "Poland",
        "PORT": "Portugal",
        "ROMA": "Romania",
        "SING": "Singapore",
        "SLOK": "Slovakia",
        "SLOV": "Slovenia",
        "SOUT": "South Africa",
        "SPAI": "Spain",
        "SRI": "Sri Lanka",
        "SWED": "Sweden",
        "SWIT": "Switzerland",
        "TURK": "Turkey",
        "UK": "United Kingdom",
    }
}


def feature(name: str) -> str:
    """An input's name in words, or that of one of its levels, as in `gender=male`."""
    column, _, level = name.partition("=")
    label = FEATURES.get(column, column.replace("_", " "))
    return f"{label}: {LEVELS.get(name) or LEVELS.get(level, level)}" if level else label


def feature_with_unit(name: str) -> str:
    return f"{feature(name)}, {UNITS[name]}" if name in UNITS else feature(name)
