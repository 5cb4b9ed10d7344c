"""Running the Java programs in `clients` with Debian's Curator."""

from ..commands import require_file
from ..paths import E2E
from .ensemble import java

JARS = [f"/usr/share/java/{name}.jar" for name in ("curator-recipes", "curator-framework", "curator-client", "guava")]


def command(program: str, *arguments: str) -> list[str]:
    require_file(JARS[0], package="libcurator-recipes-java")
    *options, class_path = java()
    return [*options, ":".join([class_path, *JARS]), str(E2E / "support/servers/clients" / program), *arguments]
