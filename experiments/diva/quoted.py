"""Figures quoted from "DIVA: Domain Invariant Variational Autoencoders" (Ilse, Tomczak, Louizos and Welling).

Rows are in percent, with the paper's standard errors where it gives them. Those of Tables 1, 3, 4
and 10 list the held-out domains in order, and then the paper's own mean.
"""


def _rows(rows: dict[str, str]) -> dict[str, list[str]]:
    return {name: [cell.replace("±", " ± ") for cell in row.split()] for name, row in rows.items()}


TABLE_1 = _rows({
    "DIVA": "93.5±0.3 99.3±0.1 99.1±0.1 99.2±0.1 99.3±0.1 93.0±0.4 97.2±1.3",
    "DA": "86.7 98.0 97.8 97.4 96.9 89.1 94.3",
    "LG": "89.7 97.8 98.0 97.1 96.6 92.1 95.3",
    "HEX": "90.1 98.9 98.9 98.8 98.3 90.0 95.8",
    "ADV": "89.9 98.6 98.8 98.7 98.6 90.4 95.2",
})  # fmt: skip
TABLE_1_UNLABELLED = {"DIVA": TABLE_1["DIVA"]} | _rows({
    "DIVA +1": "93.8±0.4 99.4±0.1 99.3±0.1 99.0±0.2 99.4±0.1 93.8±0.4 97.5±1.1",
    "DIVA +3": "93.9±0.5 99.5±0.1 99.3±0.1 99.2±0.1 99.4±0.1 93.8±0.2 97.5±1.2",
    "DIVA +5": "93.2±0.5 99.5±0.1 99.3±0.1 99.3±0.1 99.4±0.1 93.5±0.4 97.4±1.3",
    "DIVA +9": "93.0±0.4 99.6±0.1 99.3±0.1 99.3±0.1 99.2±0.2 93.2±0.3 97.3±1.3",
})  # fmt: skip

#: Without 30°, with it unlabelled, without 60°, with it unlabelled.
TABLE_2 = _rows({"DIVA": "93.1±0.5 93.3±0.4 73.8±0.8 80.6±1.1"})

TABLES_3_AND_4 = _rows({
    "DIVA": "93.3±0.4 98.4±0.3 99.0±0.1 99.0±0.1 96.5±0.3 98.5±0.3 "
            "97.8±0.2 82.1±3.0 96.3±0.2 96.6±0.3 95.8±1.6",
    "plain": "90.6±0.7 97.8±0.5 98.9±0.2 98.5±0.2 96.7±0.4 98.1±0.2 "
             "97.1±0.4 82.8±2.8 95.3±0.6 96.2±0.1 95.2±1.6",
    "DA": "90.6±1.7 98.3±0.4 99.0±0.1 98.8±0.1 96.9±0.4 97.1±0.8 "
          "97.4±0.3 83.2±3.3 96.3±0.1 96.1±0.3 95.4±1.6",
})  # fmt: skip

#: With C59P20 labelled, unlabelled and absent.
TABLE_5 = _rows({
    "DIVA": "93.3±0.4 79.4±2.8 71.9±2.7",
    "plain": "90.6±0.7 - 70.0±2.6",
    "DA": "90.6±1.7 72.05±2.2 69.2±1.9",
})  # fmt: skip

TABLE_10 = {"DIVA": TABLE_1["DIVA"]} | _rows({
    "single-latent": "88.4±0.5 98.3±0.1 97.4±0.2 97.4±0.4 97.9±0.2 84.0±0.3 93.9±0.1",
})  # fmt: skip

#: The paper numbers these patients from 0 to 9, and gives no mean.
TABLE_15 = _rows({
    "z_d": "84.6±1.0 89.5±0.4 68.2±3.5 87.0±0.3 89.1±0.3 88.3±0.2 82.6±3.7 88.3±0.1 89.5±0.3 89.1±0.2 -",
    "z_x": "85.0±0.2 88.2±0.5 80.0±1.6 75.2±2.9 82.7±2.4 87.7±0.2 56.3±5.1 88.3±0.1 85.3±1.7 86.9±1.5 -",
    "z_y": "87.9±0.9 96.8±0.1 96.9±0.5 95.5±0.2 92.5±0.4 90.6±0.5 91.1±0.1 90.8±0.8 93.5±0.4 94.0±0.3 -",
    "majority class": "86 90 81 88 90 88 90 88 90 89 -",
})  # fmt: skip
