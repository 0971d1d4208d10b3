"""`ci-summary` does not report a run that CI restored as the result of this build."""

import pytest

from scripted import asks

GITHUB = {"GITHUB_ACTIONS": "true", "GITHUB_SERVER_URL": "https://ci.example", "GITHUB_REPOSITORY": "team/shop"}
SYSTEMS = {
    "github": lambda n: {**GITHUB, "GITHUB_RUN_ID": n},
    "buildkite": lambda n: {"BUILDKITE": "true", "BUILDKITE_BUILD_URL": f"https://ci.example/builds/{n}"},
    "jenkins": lambda n: {"JENKINS_URL": "https://ci.example", "BUILD_URL": f"https://ci.example/job/{n}"},
    "gitlab": lambda n: {"GITLAB_CI": "true", "CI_JOB_URL": f"https://ci.example/jobs/{n}"},
    "circleci": lambda n: {"CIRCLECI": "true", "CIRCLE_BUILD_URL": f"https://ci.example/{n}"},
}


def record(project, env, *words):
    project.suite(tests=[asks("good")])
    return project.run(*words, env=env).json["run_id"]


def summary(project, env, *words):
    """The exit code among the outputs, and whether the heading is green."""
    outputs = project.write("outputs.txt", "")
    result = project.cli("ci-summary", *words, env={**env, "GITHUB_OUTPUT": outputs})
    assert result.code == 0, result
    values = dict(line.split("=") for line in outputs.read_text().splitlines())
    return int(values["exit_code"]), result.stdout.startswith("### ✅")


@pytest.mark.parametrize("system", ["github", "buildkite", "jenkins"])
def test_the_latest_run_must_be_of_this_build_unless_it_is_named(project, system):
    build = SYSTEMS[system]
    run_id = record(project, build(1))
    assert summary(project, build(1)) == (0, True)
    assert summary(project, build(2)) == (2, False)
    assert "no run of this build" in project.cli("ci-summary", env=build(2)).stdout
    assert summary(project, build(2), run_id) == summary(project, {}) == (0, True)


@pytest.mark.parametrize("system", ["gitlab", "circleci"])
def test_a_later_job_may_report_where_only_jobs_have_links(project, system):
    record(project, SYSTEMS[system](1))
    assert summary(project, SYSTEMS[system](2)) == (0, True)


def test_a_run_that_records_no_build_is_reported(project):
    record(project, SYSTEMS["github"](1), "--no-provenance")
    assert summary(project, SYSTEMS["github"](1)) == (0, True)
