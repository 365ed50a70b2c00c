"""An extended Kalman filter over the weights of any model, as an init/update pair."""

from jaxcombat.ekf.filter import EKF, ekf, raise_if_stalled
from jaxcombat.ekf.types import EKFInfo, EKFState

__all__ = ["EKF", "EKFInfo", "EKFState", "ekf", "raise_if_stalled"]
