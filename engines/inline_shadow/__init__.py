"""The inline-shadow engine: probes check every access against shadow memory on the device."""
