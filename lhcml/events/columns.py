"""The columns of a resonance table, which are HEPMASS's f0 to f26 by name."""

JETS = ("j1", "j2", "j3", "j4")
LOW_LEVEL = (
    *("lepton_pt", "lepton_eta", "lepton_phi", "met", "met_phi", "n_jets"),
    *(f"{jet}_{field}" for jet in JETS for field in ("pt", "eta", "phi", "btag")),
)
HIGH_LEVEL = ("m_jj", "m_jjj", "m_lv", "m_jlv", "m_wwbb")
FEATURES = (*LOW_LEVEL, *HIGH_LEVEL)
MOMENTA = ("lepton_pt", "met", *(f"{jet}_pt" for jet in JETS))
MASSES = (500, 750, 1000, 1250, 1500)  # GeV, of the resonances
