# The public names. Type checkers read them here, and so does __init__.py.
from lhcml import datasets as datasets
from lhcml import studies as studies
from lhcml.classifiers.catalogue import classifier as classifier
from lhcml.classifiers.limits import expected_limits as expected_limits
from lhcml.classifiers.table import resonance_table as resonance_table
from lhcml.classifiers.table import with_scores as with_scores
from lhcml.evaluation.comparison import compare as compare
from lhcml.evaluation.reweighting import reweight as reweight
from lhcml.evaluation.reweighting import unweight as unweight
from lhcml.events.cutflow import cutflow as cutflow
from lhcml.events.joining import concatenate as concatenate
from lhcml.events.lepton_jets import select_lepton_jets as select_lepton_jets
from lhcml.events.selection import select_zjets as select_zjets
from lhcml.events.selection import to_z_frame as to_z_frame
from lhcml.events.splitting import split as split
from lhcml.events.yields import normalise as normalise
from lhcml.formats.hepmass import read_hepmass as read_hepmass
from lhcml.formats.reading import iterate as iterate
from lhcml.formats.reading import read as read
from lhcml.formats.writing import write as write
from lhcml.generators.jetgpt import JetGPT as JetGPT
from lhcml.generators.production import sample_to_files as sample_to_files
from lhcml.generators.replicas import bootstrap as bootstrap
from lhcml.generators.twofold import TwoFoldGPT as TwoFoldGPT
from lhcml.generators.vae import AlphaVAE as AlphaVAE
from lhcml.generators.vae import BetaVAE as BetaVAE
from lhcml.models import load as load
from lhcml.models import pretrained as pretrained
from lhcml.phasespace.orders import Permutrain as Permutrain
from lhcml.simulation.processes import simulate as simulate
from lhcml.tuning.discformer import discformer as discformer
from lhcml.tuning.order_search import search_order as search_order

__version__: str
