"""A running Home Assistant with only its MQTT integration, and no web server. Run it with its own Python.

Arguments: an empty folder, and the broker's port on loopback. Each line of input is a service call, as
[domain, service, data], or null. Each gets a line with the state and attributes of every entity.
"""

import asyncio
import json
import logging
import os
import sys
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.setup import async_setup_component


async def main(folder, port):
    Path(folder, "configuration.yaml").write_text("")
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.config.components.update(["http", "file_upload"])
    await async_setup_component(hass, "mqtt", {})
    await hass.async_start()
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    await hass.config_entries.flow.async_configure(
        flow["flow_id"], {"broker": "127.0.0.1", "port": int(port)}
    )
    while line := await asyncio.to_thread(sys.stdin.readline):
        if call := json.loads(line):
            await hass.services.async_call(*call, blocking=True)
        states = {
            state.entity_id: {"state": state.state, **state.attributes} for state in hass.states.async_all()
        }
        print(json.dumps(states), flush=True)
    os._exit(0)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
