import numpy as np
import pytest
from scipy.stats import beta

from branchbook import InputError, Lane, Settings
from branchbook.core.feedback import Scope, Vote
from branchbook.reviewing.statistics.bradley_terry import VoteComparison, fit_ratings
from tests.support.factories.reviews import build_outcome, create_prompt_set, simulate_votes

OAK, ELM, YEW, ASH = (f"chat/{tree}" for tree in ("oak", "elm", "yew", "ash"))


def build_rows(count, *models):
    return [dict.fromkeys(models, build_outcome())] * count


def get_names(group):
    return [row.contender.name for row in group.rows]


def test_known_strengths_are_recovered():
    strengths = np.linspace(-1.5, 1.5, 7)
    [ratings] = fit_ratings(simulate_votes(strengths, 4000, 3, np.random.default_rng(1)), 7)
    assert [rating.contender for rating in ratings] == [6, 5, 4, 3, 2, 1, 0]
    assert [rating.strength.value for rating in ratings] == pytest.approx(strengths[::-1], abs=0.15)


def test_intervals_cover_as_often_as_they_claim_with_many_lanes_and_voters():
    random, covered = np.random.default_rng(2), []
    for _ in range(30):
        strengths = random.normal(0, 0.7, 6)
        strengths -= strengths.mean()
        [ratings] = fit_ratings(simulate_votes(strengths, 80, 6, random, voters=3), 6)
        covered += [item.strength.low <= strengths[item.contender] <= item.strength.high for item in ratings]
    assert 0.89 <= np.mean(covered) <= 0.99


def test_an_unbeaten_model_has_the_interval_of_a_beta_distribution():
    [[top, _]] = fit_ratings([VoteComparison(str(index), [0, 1], [0]) for index in range(8)], 2)
    assert (top.win_chance.value, top.win_chance.low) == pytest.approx((0.9, beta.ppf(0.025, 8.5, 0.5)), abs=0.001)


def test_more_voters_who_agree_on_a_cell_add_no_certainty():
    once = [VoteComparison(str(index), [0, 1], [index % 3 == 0]) for index in range(12)]
    [[single_voter, _]], [[four_voters, _]] = fit_ratings(once, 2), fit_ratings(once * 4, 2)
    assert four_voters.strength.low == pytest.approx(single_voter.strength.low)


@pytest.mark.parametrize(("wins", "losses", "is_clear"), [(1, 0, False), (5, 0, False), (10, 0, True), (12, 8, False)])
def test_a_leader_is_named_only_if_significant(workspace, wins, losses, is_clear):
    scope = create_prompt_set(
        workspace, build_rows(wins + losses, OAK, ELM), best=lambda index: [OAK if index < wins else ELM]
    )
    leaderboard = workspace.deciding.leaderboard(scope)
    top = leaderboard.groups[0].rows[0]
    assert leaderboard.line.startswith(f"{OAK} leads" if is_clear else "Too few votes to tell")
    assert top.vote_counts == (wins, 0, losses, 0)
    assert top.rating.win_chance.low < top.rating.win_chance.value < top.rating.win_chance.high < 1


def test_disconnected_groups_ties_and_all_bad_votes(workspace):
    create_prompt_set(workspace, build_rows(8, OAK, ELM), best=lambda index: [OAK, ELM])
    create_prompt_set(workspace, build_rows(3, YEW, ASH), best=lambda index: [ASH])
    create_prompt_set(workspace, build_rows(2, OAK, YEW, "ant/oak"), best=lambda index: [])
    leaderboard = workspace.deciding.leaderboard()
    assert "never met" in leaderboard.line
    assert sorted(map(get_names, leaderboard.groups)) == [[ASH, YEW], [ELM, OAK]]
    tied = next(item for group in leaderboard.groups for item in group.rows if item.contender.model == OAK)
    assert (tied.vote_counts, tied.rank_range) == ((0, 8, 0, 2), "1–2")
    assert tied.rating.win_chance.value == pytest.approx(0.5)
    assert [contender.name for contender in leaderboard.unranked] == ["ant/oak"]


def test_settings_distinguish_contenders_and_duplicate_lanes_do_not(workspace):
    terse, kind = (Lane(model=OAK, settings=Settings(system=text)) for text in ("Be terse.", "Be kind."))
    scope = create_prompt_set(
        workspace, build_rows(4, terse, kind, Lane(model=OAK), Lane(model=OAK)), best=lambda index: [kind]
    )
    [group] = workspace.deciding.leaderboard(scope).groups
    assert len(set(get_names(group))) == 3
    duplicate_lane = Lane(model=OAK)
    duplicate_leaderboard = workspace.deciding.leaderboard(
        create_prompt_set(
            workspace, build_rows(2, duplicate_lane, Lane(model=OAK)), best=lambda index: [duplicate_lane]
        )
    )
    assert (duplicate_leaderboard.groups, duplicate_leaderboard.line) == (
        [],
        "Too few votes to tell: none prefers one model to another.",
    )


def test_human_and_judge_votes_are_ranked_separately_within_a_scope(workspace):
    scope = create_prompt_set(workspace, build_rows(4, OAK, ELM), best=lambda index: [OAK])
    deleted_scope = create_prompt_set(workspace, build_rows(9, OAK, ELM), best=lambda index: [ELM])
    workspace.notebooks.delete(deleted_scope.notebook)
    votes = list(workspace.notebooks.get(scope.notebook).votes.values())
    verdict = Vote(**votes[0].model_dump(include={"notebook", "cell", "among"}), best=votes[0].among[1:], judge=YEW)
    workspace._store.save_feedback(scope.notebook, [verdict])
    workspace.opinions.save_mark(scope.notebook, votes[1].among[1], tags="SQL")
    people, judge = workspace.deciding.leaderboard(), workspace.deciding.leaderboard(judge="YEW")
    assert (people.vote_count, get_names(people.groups[0])) == (4, [OAK, ELM])
    assert (judge.basis, get_names(judge.groups[0])) == (f"1 model-labelled verdict from {YEW}", [ELM, OAK])
    assert workspace.deciding.leaderboard(Scope(tag="#Sql")).vote_count == 1
    for invalid_scope, message in ((Scope(tag="x"), "No reply has the tag"), (Scope(notebook="x"), "no notebook")):
        with pytest.raises(InputError, match=message):
            workspace.deciding.leaderboard(invalid_scope)
