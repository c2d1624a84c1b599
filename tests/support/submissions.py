"""Submissions as users would write them: the template, with some of its functions replaced."""

from hvbench.config.submission import PARAMETERS, submission_file


def write_submission(folder, **bodies):
    text = submission_file("template").read_text() + "\nimport numpy as np\nfrom hvbench import spec\n"
    for name, body in bodies.items():
        parameters = ", ".join(PARAMETERS[name].split() + ["train_state=None"] * (name == "update_params"))
        text += f"\ndef {name}({parameters}):\n" + "".join(f"    {line}\n" for line in body.strip().splitlines())
    folder.mkdir(parents=True, exist_ok=True)
    (file := folder / "submission.py").write_text(text)
    return file
