"""A short seeded run of the fuzzer."""

from tests.resilience.fault_injection import linux_only, run_script


@linux_only
def test_mutated_input_is_parsed_or_rejected_within_resource_limits(tmp_path):
    with run_script(tmp_path, "from tests.resilience import fuzz; fuzz.main(seconds=0)") as child:
        assert (child.communicate(), child.returncode) == (("40 rounds\n", ""), 0)
