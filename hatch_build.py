"""Puts data/ and notebooks/ into a wheel; an editable install reads them in place."""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ShipFolders(BuildHookInterface):
    """See the module."""

    def initialize(self, version: str, build_data: dict) -> None:
        """Add the folders to a standard wheel."""
        if self.target_name == "wheel" and version == "standard":
            for name in ("data", "notebooks"):
                build_data["force_include"][name] = f"lhcml/{name}"
