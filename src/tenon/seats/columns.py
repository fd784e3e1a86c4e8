"""Finds a new agent's column names, which `start_from` needs before any data is read."""

from tenon.datasets.demonstrations.demonstrations import from_setting, table_of
from tenon.envs.environment import Environment
from tenon.settings import Settings
from tenon.settings.declaring import by_name
from tenon.settings.sources import SOURCE_SETTINGS
from tenon.spaces.table_record import TableRecord


def table_for(environment: Environment, settings: Settings, reads_data: bool) -> TableRecord | None:
    """Returns the column names from a table's `Spaces`, or else from the agent's data.

    The data may be a large file, so it is opened only if `reads_data` is true.
    """
    if table := environment.table:
        return table._replace(options={})
    for name in SOURCE_SETTINGS if reads_data else ():
        if (source := by_name(settings).get(name)) is not None:
            return table_of(from_setting(source, name))
    return None
