"""Finds a kernel's memory and synchronization instructions, for every engine."""

from engines.sites.discovery import Sites, discover, sites_in
from engines.sites.site import Class, Role, Site, SiteSpace

__all__ = ["Class", "Role", "Site", "SiteSpace", "Sites", "discover", "sites_in"]
