"""CMS's medium b-tag working points, and which campaign a NanoAOD file belongs to."""

import bisect
import re

from lhcml.formats.columns.source import Source

UPART, PNET, DEEPJET = "Jet_btagUParTAK4B", "Jet_btagPNetB", "Jet_btagDeepFlavB"
DEEPCSV, CSV = "Jet_btagDeepB", "Jet_btagCSVV2"
# Each campaign's taggers, the best first. "UL" is the Ultra Legacy reconstruction of Run 2.
MEDIUM = {
    "2015": {CSV: 0.800},
    "2016": {DEEPJET: 0.3093, DEEPCSV: 0.6321, CSV: 0.8484},
    "2017": {DEEPJET: 0.3033, DEEPCSV: 0.4941, CSV: 0.8838},
    "2018": {DEEPJET: 0.2770, DEEPCSV: 0.4184},
    "UL2016APV": {UPART: 0.1847, DEEPJET: 0.2598, DEEPCSV: 0.6001},
    "UL2016": {UPART: 0.1898, DEEPJET: 0.2489, DEEPCSV: 0.5847},
    "UL2017": {UPART: 0.1776, DEEPJET: 0.3040, DEEPCSV: 0.4506},
    "UL2018": {UPART: 0.1610, DEEPJET: 0.2783, DEEPCSV: 0.4168},
    "2022": {PNET: 0.2450, DEEPJET: 0.3086},
    "2022EE": {PNET: 0.2605, DEEPJET: 0.3196},
    "2023": {PNET: 0.1917, DEEPJET: 0.2431},
    "2023BPix": {PNET: 0.1919, DEEPJET: 0.2435},
    "2024": {UPART: 0.1272},
}
# For a file that does not tell its year: the campaign in which each tagger was the usual one.
_USUAL = {UPART: "2024", PNET: "2022", DEEPJET: "UL2018", DEEPCSV: "UL2018", CSV: "2016"}
_FIRST_RUN = {
    246908: "2015",
    271036: "2016APV",
    278769: "2016",  # the tracker's settings went back and forth before they changed for good
    278770: "2016APV",
    278801: "2016",
    278806: "2016APV",
    278808: "2016",
    294927: "2017",
    314472: "2018",
    352319: "2022",
    359022: "2022EE",
    365739: "2023",
    369803: "2023BPix",
    376370: "2024",  # and 2025, which has the same working point
}
# Triggers that each year's menu brought in, the latest first.
_MENUS = {
    "2024": "PNet3BTag",
    "2023": "PNet2BTagMean",
    "2022": "BTagDeepJet|BTagParticleNet",
    "2018": "SixPFJet32_DoublePFBTagDeepCSV_2p94|SixPFJet36_PFBTagDeepCSV_1p59",
    "2017": "PFHT380_SixPFJet32|PFHT430_SixPFJet40",
    "2016": "BTagCSV_p056|HLT_IsoTkMu24",
    "2015": "BTagCSV0p72",
}


def medium(source: Source, taggers: list[str]) -> tuple[str, dict[int, float]] | None:
    """The best of these taggers that has a working point for the file, and its cut by run.

    Simulation has one cut, under run 0.
    """
    eras = _eras_of_data(source) or {0: _era_of_simulation(source)}
    legacy = _is_ultra_legacy(source)
    for tagger in filter(taggers.__contains__, _USUAL):
        points = {
            run: _points(era, legacy) if era else MEDIUM[_USUAL[tagger]]
            for run, era in eras.items()
        }
        if all(tagger in cuts for cuts in points.values()):
            return tagger, {run: cuts[tagger] for run, cuts in points.items()}
    return None


def _points(era: str, legacy: bool) -> dict[str, float]:
    earlier = MEDIUM[era.removesuffix("APV")]
    if legacy and f"UL{era}" in MEDIUM:
        return earlier | MEDIUM[f"UL{era}"]  # CSVv2 was not calibrated again
    return earlier


def _eras_of_data(source: Source) -> dict[int, str | None]:
    if "run" not in source.names or "genWeight" in source.names:
        return {}
    runs = source.distinct("run").tolist()
    starts = list(_FIRST_RUN)
    if runs and runs[0] < starts[0]:
        return {}
    return {run: _FIRST_RUN[starts[bisect.bisect(starts, run) - 1]] for run in runs}


def _era_of_simulation(source: Source) -> str | None:
    menu = " ".join(name for name in source.names if name.startswith("HLT_"))
    year = next((year for year, paths in _MENUS.items() if re.search(paths, menu)), None)
    trained = re.search(r"106X \((201[678](APV)?)\)", source.title("Jet_puId"))
    return trained[1] if trained and year in (None, "2016") else year


def _is_ultra_legacy(source: Source) -> bool:
    title = source.title("Jet_puId")
    if "106X" in title or "pre-UL" in title:
        return "106X" in title
    # NanoAOD got the second of these with the Ultra Legacy, and later lost the first.
    return "Jet_btagDeepC" not in source.names or "Jet_btagDeepCvL" in source.names
