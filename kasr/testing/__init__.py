"""Checks that any model plugin should pass. In a plugin's own tests:

@pytest.mark.parametrize("check", kasr.testing.CHECKS)
def test_conformance(check, tmp_path):
    kasr.testing.run_check(check, "my_model", tmp_path)
"""

from kasr.testing.conformance import CHECKS, check_frozen, check_model, freeze, run_check
from kasr.testing.synthetic import write_gestures, write_tones

__all__ = ["CHECKS", "check_frozen", "check_model", "freeze", "run_check", "write_gestures", "write_tones"]
