import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from dicomnode.configuration import ConfigurationError, Settings, _keys_at, load_settings

ANNOTATED = Path(__file__).parents[3] / "deploy" / "mediastinode.toml"


@pytest.fixture
def load(tmp_path):
    def load_text(text, options=None):
        (tmp_path / "site.toml").write_bytes(text.encode())
        return load_settings(tmp_path / "site.toml", options)

    return load_text


def test_the_defaults_listen_on_loopback():
    dicom = load_settings(None).dicom
    assert (dicom.ae_title, dicom.host) == ("MEDIASTINODE", "127.0.0.1")


def test_options_override_the_environment_which_overrides_the_file(load, monkeypatch):
    monkeypatch.setenv("MEDIASTINODE_DICOM__PORT", "2")
    monkeypatch.setenv("MEDIASTINODE_DICOM__AE_TITLE", "104")
    monkeypatch.setenv("MEDIASTINODE_DICOM__CALLERS", '[{ae_title = "PACS"}]')
    monkeypatch.setenv("MEDIASTINODE_DESTINATIONS__WEB__AUTHORIZATION", "Bearer secret")
    monkeypatch.setenv("MEDIASTINODE_SERVICE_HOST", "set by Kubernetes")
    text = '[dicom]\nport = 1\nae_title = "A"\n[destinations.Web]\nurl = "https://web.example"'
    settings = load(text, {("dicom", "port"): 3, ("dicom", "host"): None})
    dicom = settings.dicom
    assert (dicom.port, dicom.ae_title, dicom.callers[0].ae_title) == (3, "104", "PACS")
    assert settings.destinations["Web"].authorization.get_secret_value() == "Bearer secret"
    assert "secret" not in repr(settings)


def test_a_file_from_windows_reads_and_paths_count_from_its_folder(load, tmp_path):
    assert load('\ufeffdata_dir = "data"\r\n').data_dir == tmp_path / "data"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dicom]\nprot = 1", "dicom.prot: unknown setting; did you mean 'port'?"),
        ("[dicon]", "dicon: unknown setting; did you mean 'dicom'?"),
        ("[[dicom.callers]]\nae_title='A'\nhots=''", "dicom.callers[1].hots: unknown setting; did"),
        ("[destinations.a.tls]\nkye=''", "destinations.a.tls.kye: unknown setting; did you mean"),
        ("[dicom]\nhost = '0.0.0.0'", "needs at least one [[dicom.callers]]"),
        ("[dicom]\nhost = ''", "needs at least one [[dicom.callers]]"),
        ("[dicom]\nae_title = 'SEVENTEEN_LETTERS'", "dicom.ae_title: 'SEVENTEEN_LETTERS' is no"),
        ("[destinations.a]\naddress = 'pacs:104'", "not of the form AE@HOST:PORT"),
        ("[destinations.a]\nurl = 'https://me:secret@a.example'", "credentials in `authorization`"),
        ("[[rules]]\nname = 'r'\nsend.seg = ['pacs']", "'pacs': no such destination"),
        ("[completion]\nquiet_seconds = nan", "completion.quiet_seconds"),
        ("[dicom]\nport =", "not valid TOML"),
        (
            "dicom.callers = [{ae_title = 'A'}]\npacs = {address = 'B@b:1', fetch_priors = true}",
            "B calls back",
        ),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigurationError, match=re.escape(message)) as error:
        load(text)
    assert "secret" not in str(error.value)


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("MEDIASTINODE_DATADIR", "/data")
    with pytest.raises(ConfigurationError, match="did you mean 'data_dir'"):
        load_settings(None)


def test_the_annotated_file_is_valid_and_shows_every_setting_with_its_default(load):
    text = re.sub(r"^#(?=\S)", "", ANNOTATED.read_text(), flags=re.MULTILINE)
    shown, defaults = load(text), Settings()
    examples = {"models", "min_confidence", "malignancy_model", "scheduler", "format", "tls"}
    for table, section in shown:
        if isinstance(section, BaseModel) and table not in {"pacs", "console"}:
            assert section.model_fields_set == set(_keys_at((table,)))
            for key in section.model_fields_set - examples - {"callers"}:
                assert getattr(section, key) == getattr(getattr(defaults, table), key), key
    assert shown.model_fields_set == set(Settings.model_fields)
    assert shown.console.model_fields_set == set(_keys_at(("console",)))
    assert load_settings(ANNOTATED).dicom == defaults.dicom
