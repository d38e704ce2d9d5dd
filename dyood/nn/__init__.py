"""Modules to drop into other models. Importing them loads only torch and NumPy."""

from dyood.nn.attention import DisentangledAttentionLayer, DisentangledEncoder
from dyood.nn.augmentation import GraphViews, SpectralAugmentation
from dyood.nn.contrastive import ContrastiveLoss
from dyood.nn.conv import DisentangledConv
from dyood.nn.environments import EnvironmentInference, EnvironmentLoss
from dyood.nn.intervention import InterventionLoss
from dyood.nn.spectral.candidates import CandidatePairs, candidate_pairs
from dyood.nn.spectral.spectrum import Eigenpairs, laplacian_eigenpairs
from dyood.nn.spectral_distance import SpectralDistance

__all__ = [
    "CandidatePairs",
    "ContrastiveLoss",
    "DisentangledAttentionLayer",
    "DisentangledConv",
    "DisentangledEncoder",
    "Eigenpairs",
    "EnvironmentInference",
    "EnvironmentLoss",
    "GraphViews",
    "InterventionLoss",
    "SpectralAugmentation",
    "SpectralDistance",
    "candidate_pairs",
    "laplacian_eigenpairs",
]
