"""A real Prometheus on loopback."""

import json
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.support.servers import Server, free_port, program


class Prometheus(Server):
    """Scrapes the workers at `urls` twice a second, and evaluates the file of `rules` as often."""

    def __init__(self, directory, urls, rules=None):
        targets = [url.removeprefix("http://") for url in urls]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(rules)] if rules else [],
            "scrape_configs": [{"job_name": "streamlearn", "static_configs": [{"targets": targets}]}],
        }
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        command = [
            program("prometheus", "Prometheus"),
            f"--config.file={directory}/prometheus.yaml",
            f"--storage.tsdb.path={directory}/prometheus",
            f"--web.listen-address={self.address}",
            f"--web.external-url=http://{self.address}",
        ]
        super().__init__(command, directory / "prometheus.log")

    def query(self, expression):
        """The present (labels, value) pairs. There are none while the server starts."""
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                return [(row["metric"], float(row["value"][1])) for row in json.load(response)["data"]["result"]]
        except urllib.error.HTTPError as error:
            if error.code != 503:
                raise AssertionError(f"{expression}: {error.read().decode()}") from None
        except OSError:
            pass
        return []

    def firing(self):
        with urllib.request.urlopen(f"http://{self.address}/api/v1/alerts", timeout=30) as response:
            return [alert for alert in json.load(response)["data"]["alerts"] if alert["state"] == "firing"]

    def wait_for(self, expression):
        return self.wait_until(lambda: self.query(expression), expression, timeout_s=120)
