"""Each line of the product that a guarantee rests on, with a rig that must miss it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mutant:
    """Replaces `old` at its first place after `within`. `rig` is a test, relative to tests/rigs."""

    name: str
    rig: str
    file: str
    within: str
    old: str
    new: str = "pass"

    def position(self, source):
        return source.index(self.old, source.index(self.within))

    def apply(self, source):
        at = self.position(source)
        return source[:at] + self.new + source[at + len(self.old) :]


def cut(scenario):
    return f"test_power_loss.py::test_cut_at_any_call_leaves_old_or_new[{scenario}]"


def second_writer(scenario):
    return (
        f"test_power_loss.py::test_second_writer_syncs_what_it_reuses_from_a_killed_one[{scenario}]"
    )


def interleaving(pair):
    return f"test_interleavings.py::test_every_interleaving_ends_well[{pair}]"


def edits(row):
    return f"edits/test_table.py::test_an_edit_that_changes_the_result_misses_and_is_named[{row}]"


def case(name):
    return f"../world/test_cases.py::test_the_program_does_what_it_did[{name}]"


def remote(test):
    return f"../world/test_remote.py::test_{test}"


def effects(test):
    return f"../cache/test_effects.py::test_{test}"


def always_holds(kind, rig):
    change = f"KINDS[{kind!r}].holds = lambda *_: True\n__all__"
    return Mutant(
        f"kinds: {kind} always holds", rig, "deps/kinds/__init__.py", "", "__all__", change
    )


def eviction(test):
    return f"../local/test_eviction.py::test_{test}"


def offers(test):
    return f"test_offers.py::test_{test}"


def signalled(test, scenario):
    return f"interrupts/test_signals.py::test_{test}[{scenario}]"


def plain(file, test):
    return f"../posix/test_{file}.py::test_{test}"


def mirror(file, test):
    return f"../mirror/test_{file}.py::test_{test}"


def team(file, test):
    return f"../teams/test_{file}.py::test_{test}"


def tampered(why):
    return team("signatures", f"a_ref_that_was_tampered_with_is_a_miss_that_says_why[folder-{why}]")


def mirror_race(race):
    return f"test_mirror_interleavings.py::test_every_interleaving_leaves_the_mirror_whole[{race}]"


WRITTEN_TO = "test_damage.py::test_object_that_was_written_to_heals_unread[publish_small]"
BORROWED_PAGES = mirror("packs", "a_recipe_keeps_the_pages_that_it_borrows_when_their_base_goes")
PURGED = "purged_generations_mislead_no_reader_writer_or_prune"
NOT_SERVED = "a_version_that_may_have_been_replaced_is_not_served"
HEADLESS = "without_the_newest_generation_and_its_copy_no_ref_is_served_until_a_repair"
GAP = mirror("lost_files", "a_gap_right_after_a_stale_hint_hides_no_commit[folder-3]")
REPLAYED = "an_older_signed_version_is_refused_by_a_reader_that_saw_a_newer"
FORGERIES = mirror("hostile_chunks", "every_forgery_is_refused_under_a_cap_on_memory")
SAVES = "handler_saves_a_checkpoint_and_the_call_finishes"
CTRL_C = "ctrl_c_strands_nothing_and_the_process_carries_on"
REPEATED = "interrupts_all_through_the_clean_up_strand_nothing"
STORM = "interrupts/test_random.py::test_random_signals_and_interrupts_lose_and_strand_nothing"
CHILD_RETURNS = (
    "interrupts/test_forks.py::test_child_that_returns_from_the_handler_does_not_harm_its_parent"
)
BOOKS = "../local/test_leases.py::test_after_a_fork_each_process_ends_its_own_leases_only"
JOURNAL = "test_power_loss.py::test_journal_alone_restores_what_was_acknowledged"
RESUMED = "test_power_loss.py::test_cut_while_finishing_a_killed_creation_leaves_a_usable_folder"
QUARANTINE = "test_power_loss.py::test_quarantined_object_does_not_come_back"
COMPACTION = "test_power_loss.py::test_compacted_journal_keeps_a_publish_made_meanwhile"
SECOND_PUSHER = "test_power_loss.py::test_second_pusher_syncs_the_commit_of_a_killed_one"
FAILED_SYNC = "test_power_loss.py::test_failed_sync_is_never_trusted[publish_small]"
READER = interleaving("remove_and_collect-read_ref")
EDITS = "edits/test_random.py"
LATE_READER = interleaving("collect-read_history")
WRITER = interleaving("collect-publish_again")

# fmt: off
MUTANTS = [
    Mutant("sync: small objects", cut("publish_small"),
           "local/staging.py", "def install", "self._sync(unsynced)"),
    Mutant("sync: a large object", cut("publish_large"),
           "local/staging.py", "def take", "disk.sync(fd)"),
    Mutant("sync: a batch, by syncfs", cut("publish_many"),
           "posix/disk.py", "def sync_paths", "libc.syncfs(folder)", "True"),
    Mutant("sync: the shards", cut("publish_small"),
           "local/staging.py", "def install", "self._sync([f", "([f"),
    Mutant("sync: the shards of reused objects", second_writer("publish_small"),
           "local/staging.py", "def install", "{id[0] for id in ids}", "{id[0] for id in fresh}"),
    Mutant("sync: the shards of a ref found whole", second_writer("heal"),
           "local/repository.py", "def commit", "disk.sync_path(", "("),
    Mutant("sync: the layout, before a commit", second_writer("create"),
           "local/store.py", "def _sync_layout", "disk.sync_path(folder)"),
    Mutant("sync: the journal", f"{JOURNAL}[overwrite]",
           "local/reftable/table.py", "def _commit", "disk.sync(fd, data_only=True)"),
    Mutant("sync: LMDB's commit", cut("overwrite"),
           "local/reftable/table.py", "def _environment", "sync=bool(syncs)", "sync=False"),
    Mutant("sync: a new table", cut("repair_lost_table"),
           "local/reftable/table.py", "def build", "disk.sync(fd)"),
    Mutant("sync: a new root's parent", cut("create"),
           "local/layout.py", "def make_root", "disk.sync_path(parent)"),
    Mutant("sync: the removal of a killed creator's leftovers", RESUMED,
           "local/layout.py", "def _fill", "disk.sync(folder)"),
    Mutant("sync: a new format file and journal", cut("create"),
           "posix/modes.py", "def write", "disk.sync(fd)"),
    Mutant("sync: the unfinished format file's name", cut("create"),
           "local/layout.py", "format_line(STORE), modes", "disk.sync(folder)"),
    Mutant("sync: a new store's folders", cut("create"),
           "local/layout.py", "def _fill", "disk.sync_paths(", "("),
    Mutant("sync: a compacted journal", COMPACTION,
           "local/gc/compaction.py", "disk.reserve", "disk.sync(fd)"),
    Mutant("sync: a rebuilt table's name", cut("repair_lost_table"),
           "local/repair.py", "def rebuild_table", "disk.sync_path(store.root)"),
    Mutant("sync: a quarantine", QUARANTINE,
           "local/repair.py", "def quarantine", "disk.sync_path(", "("),
    Mutant("sync: a mirror's files", cut("push_first"),
           "mirror/backends/folder.py", "def _write_file", "disk.sync(fd)"),
    Mutant("sync: a mirror file's name", cut("push_first"),
           "posix/atomic.py", "def place", "disk.sync_path(", "("),
    Mutant("sync: a mirror's new folder", cut("push_first"),
           "mirror/backends/folder.py", "def _prepare", "disk.sync_path(parent)"),
    Mutant("sync: a new mirror's parent", cut("push_first"),
           "mirror/backends/folder.py", "def _prepare", "sync=True", "sync=False"),
    Mutant("sync: a generation that a killed pusher made", SECOND_PUSHER,
           "mirror/index/__init__.py", "def settle", "disk.sync_path(", "("),
    Mutant("create: a rival's root is replaced",
           "../local/test_roots.py::test_two_creators_in_a_teams_folder_place_one_root",
           "local/layout.py", "def create", "is_team_folder(parent)", "False"),
    Mutant("failed sync: its objects are trusted", FAILED_SYNC,
           "local/staging.py", "def install", "self._objects.distrust(id)"),
    Mutant("lease: never taken", READER,
           "local/leases.py", "def _take", "book.add(offset)",
           "book.add(offset) if offset >= _STAGING else book.offsets.add(offset)"),
    Mutant("lease: a parent ends its child's", f"{BOOKS}[parent]",
           "local/leases.py", "def _share", "book.is_shared = True"),
    Mutant("lease: gc does not check", READER,
           "local/gc/marking.py", "def leases", "self.probe.artifacts()", "set()"),
    Mutant("lease: gc does not check staging", interleaving("collect-publish_new"),
           "local/gc/leftovers.py", "def dead_staging", "probe.staging(token)", "False"),
    Mutant("re-check: none under the lock", WRITER,
           "local/gc/collect.py", "def _delete_some",
           "marks.catch_up(store.table.position(txn))"),
    Mutant("re-check: its marks are ignored", WRITER,
           "local/gc/collect.py", "def _delete_some", "marks.is_used(", "not ("),
    Mutant("re-check: ignores commits", WRITER,
           "local/gc/marking.py", "def catch_up", "self._commits(position)"),
    Mutant("re-check: ignores leases", LATE_READER,
           "local/gc/marking.py", "def catch_up", "self.leases()"),
    Mutant("claim: gc does not check", interleaving("collect-transact_many_again"),
           "local/gc/marking.py", "def _read_claims", "self._mark(claim.hex())"),
    Mutant("claim: a few are not leased", interleaving("collect-transact_again"),
           "local/staging.py", "def _claim(", "map(self._store.leases.on_artifact, new)", "[]"),
    Mutant("commit: expect is checked only beforehand", interleaving("swap_to_a2-swap_to_a3"),
           "local/repository.py", "def _apply", "change.moves(old)",
           "change._replace(expect=None, overwrite=True).moves(old)"),
    Mutant("offers: marked before the commit",
           offers("an_offer_is_durable_from_the_moment_that_it_is_marked_taken"), "local/offers.py",
           "def take_all", "txn.afterwards.append(partial(_acknowledge, path))",
           "_acknowledge(path)"),
    Mutant("offers: a dead writer's is taken", offers("a_dead_writers_offer_is_not_taken"),
           "local/offers.py", "def _live_offers", " and probe.staging(token)", ""),
    Mutant("offers: one replaces a ref", offers("an_offer_does_not_replace_a_ref_that_came_first"),
           "local/offers.py", "def take_all", "rows.current(txn, ref.address) or ", ""),
    Mutant("offers: taken without a sync", offers("a_writer_that_does_not_sync_takes_no_offer"),
           "local/repository.py", "def _write", " and store.durable", ""),
    Mutant("claim: a running gc is not waited for",
           "test_interleavings.py::test_a_writer_waits_for_a_batch_of_deletions_that_is_under_way",
           "local/store.py", "def let_gc_notice", "self.locks.holder(GC_LOCK)", "False"),
    Mutant("signals: handlers are never deferred", f"{STORM}[swap]",
           "posix/interrupts.py", "def defer", "if _current or not _on_main_thread():", "if True:"),
    Mutant("signals: a deferred handler never runs", signalled(SAVES, "overwrite"),
           "posix/interrupts.py", "def give_way", "_run_handlers(numbers)"),
    Mutant("signals: handlers are not put back", signalled(SAVES, "overwrite"),
           "posix/interrupts.py", "def withdraw", "_swap(number, handler)"),
    Mutant("signals: a native handler is dropped",
           plain("interrupts", "native_handler_survives_a_call"),
           "posix/interrupts.py", "def _swap", "_sigaction(number, action, None)"),
    Mutant("signals: a library loses a handler's exception",
           plain("waits", "exception_that_a_wait_swallows_is_raised_after_it"),
           "posix/interrupts.py", "def _raise_each", "raise errors.pop(0)", "errors.clear()"),
    Mutant("signals: a library's lock is stranded",
           plain("waits", "ctrl_c_in_a_wait_does_not_strand_a_queues_lock"),
           "posix/interrupts.py", "def __call__", "frame.f_code in _LOCKING", "False"),
    Mutant("signals: a waiter does not give way",
           plain("interrupts", "handler_runs_while_a_call_waits_for_the_table"),
           "posix/locks.py", "if interrupts.are_pending", "give_way()"),
    Mutant("signals: a named lock does not know its holder",
           plain("interrupts", "handler_gets_the_very_ref_that_is_being_built"),
           "posix/locks.py", "def hold(", "in _held.get():", "in ():"),
    Mutant("signals: a mirror's build lock is not released", signalled(CTRL_C, "build_and_push"),
           "mirror/write/build_lock.py", "def held",
           "threads.to_the_end(_BuildLock.release, lock)"),
    Mutant("signals: a release can be interrupted", signalled(REPEATED, "build_and_push"),
           "mirror/write/build_lock.py", "def held", "threads.to_the_end(_BuildLock.release, lock)",
           "lock.release()"),
    Mutant("signals: the hashing thread is not ended", f"{STORM}[publish_large]",
           "local/staging.py", "def add(", "writer.close()"),
    Mutant("signals: an interrupted finaliser strands a lease",
           plain("interrupts", "lease_whose_finaliser_was_interrupted_ends_with_the_next_call"),
           "local/leases.py", "class Lease:", "self, leases.ended.append", "self"),
    Mutant("fork: does not wait for imports",
           plain("forks", "fork_while_another_thread_imports_for_its_first_call_works_silently"),
           "posix/forks.py", "def _quiesce", "not any(_other_threads_inside())", "True"),
    Mutant("fork: does not wait for the guard",
           plain("forks", "fork_while_another_thread_commits_gives_the_child_a_usable_store"),
           "posix/forks.py", "def _quiesce", "held.enter_context(guard)"),
    Mutant("fork: the child keeps its parent's locks",
           plain("forks", "fork_while_another_thread_builds_gives_the_child_no_build_lock"),
           "posix/forks.py", "class LockFile", "after_fork_in_child = close"),
    Mutant("fork: a child carries on with the call",
           plain("forks", "child_that_returns_into_a_copy_is_stopped_and_leaves_it_to_its_parent"),
           "posix/interrupts.py", "def interruptibly", "os.getpid() != pid", "False"),
    Mutant("fork: a child discards its parent's staging", f"{CHILD_RETURNS}[publish_many]",
           "local/staging.py", "def close", " and self._pid == os.getpid()", ""),
    Mutant("exit: no work without threads",
           plain("exit", "publishing_pushing_and_building_work_at_exit[without threads]"),
           "posix/threads.py", "except RuntimeError", "return None", "raise"),
    Mutant("exit: a finaliser waits for a frozen thread",
           plain("exit", "finaliser_does_not_wait_for_a_daemon_thread_that_is_frozen_in_a_commit"),
           "posix/interrupts.py", "def uninterrupted(", "guard._at_fork_reinit()"),
    Mutant("facts: no code that ran", EDITS, "deps/trace/hearing.py", "def _hear_ours",
           "trace.code.heard(code, scope)", "True"),
    Mutant("facts: no global's value", EDITS, "deps/trace/code.py", "    def use(",
           'use.scope == "global" and', "False and"),
    Mutant("facts: no statement of an imported module", EDITS, "deps/code/statements.py",
           "def hash_of_statements", "each.form for", "0 for"),
    Mutant("facts: no class attribute", EDITS, "deps/trace/code.py", "def ask_members",
           "vars(owner.kind).keys() & names", "()"),
    Mutant("facts: no new override", edits("a new override"), "deps/trace/conclusion.py",
           "def facts", "answers.update(self._members(each))"),
    Mutant("facts: no name that hides a builtin", edits("a new global that hides a builtin"),
           "deps/trace/code.py", "def follow", "[name] * (module is not None)", "[]"),
    Mutant("facts: nothing behind a warm cache", edits("a helper behind a warm lru_cache"),
           "deps/trace/completion.py", "def complete", "self._follow_caches(is_alone)"),
    Mutant("facts: nothing that a worker ran", edits("a helper in a spawned pool"),
           "deps/trace/observer.py", "def facts", "trace.is_blind or trace.has_workers", "False"),
    Mutant("facts: nothing of an opaque global", edits("an opaque global"),
           "deps/trace/completion.py", "def complete", "self.makers.follow_opaque()"),
    Mutant("facts: nothing of what filled a variable", "../deps/test_globals.py",
           "deps/trace/code.py", "def _read(", "= filling.work,", "= type(filling.work)(),"),
    Mutant("facts: no library that only another names", "../deps/test_libraries.py",
           "deps/trace/hearing.py", "def _hear_a_library", "mentions.packages |= packages"),
    Mutant("facts: no helper's closure", EDITS, "deps/arguments/variables.py", "def _parts_of",
           "self.closure(function)", "None"),
    Mutant("facts: nothing that is looked up by name", edits("a constant by getattr"),
           "deps/trace/completion.py", "def _open_up", "self._open_module(scope)"),
    Mutant("facts: no variable that was read", EDITS, "deps/trace/collector.py", "def _add_process",
           "trace.variables | ", ""),
    Mutant("facts: none of an inner call", EDITS, "cache/traced.py", "def pass_on",
           "trace.listeners()", "()"),
    Mutant("facts: none through the build's own link", "../cache/test_links.py",
           "deps/world/activity.py", "def add", "if self.links and", "if False and"),
    Mutant("facts: an inner call's outputs were always there", "../cache/test_nesting.py",
           "deps/trace/passing.py", "def tell_of_absence", "outers := listeners()", "outers := []"),
    Mutant("facts: a changed one is packed", "../deps/test_globals.py", "deps/world/facts.py",
           "def _packed", "answer == now[each.question]", "True"),
    always_holds("file", case("OpenCV reads an image")),
    always_holds("exists", case("a shell tests for a file")),
    always_holds("missing", "../deps/test_absences.py"),
    always_holds("size", case("a file's size")),
    always_holds("time", case("a file's time")),
    always_holds("mode", case("a file's permissions")),
    always_holds("fresh", case("a folder that is filled only if absent")),
    always_holds("remainder", "../cache/test_excluded.py"),
    always_holds("link", case("a link is repointed")),
    always_holds("fetched", case("a download is replaced")),
    always_holds("journal", case("a write-ahead log that nobody has folded in")),
    always_holds("names", case("DuckDB reads a pattern")),
    always_holds("matches", case("a pattern matches one more name")),
    always_holds("glob", case("a pool from before the call reads a folder")),
    always_holds("list", effects("a_folder_that_an_inner_call_was_given_counts")),
    always_holds("many", effects("many_files_are_one_fact")),
    always_holds("program", case("a tool is installed")),
    always_holds("package", case("another Python's package is upgraded")),
    always_holds("env", case("a command names a variable")),
    always_holds("unset", effects("a_variable_that_native_code_found_unset_counts")),
    always_holds("envs", case("a script computes a variable's name")),
    always_holds("cwd", case("the working folder")),
    always_holds("place", effects("a_result_that_holds_the_projects_path_misses_in_another")),
    always_holds("today", case("today's date")),
    always_holds("ignored", "../cache/test_options.py"),
    always_holds("library", "../deps/test_libraries.py"),
    always_holds("setting", "../deps/test_libraries.py"),
    always_holds("random", case("the caller's seed")),
    always_holds("url", remote("a_file_on_the_web_that_changes_misses[requests]")),
    always_holds("revision", "../world/test_hub.py"),
    always_holds("ref", effects("a_ref_that_it_gets_counts_by_its_id")),
    always_holds("refs", "../world/test_urls.py::test_an_absent_ref_is_a_dependency"),
    Mutant("a native thread's refs are nobody's",
           "../world/test_urls.py::test_what_a_native_thread_reads_counts",
           "deps/trace/trace.py", "def _helped", "not each.is_waiting", "False"),
    Mutant("a helper's task on an event loop is nobody's",
           "../world/test_remote.py::test_what_a_builds_threads_ask_of_an_older_event_loop_counts",
           "deps/trace/trace.py", "def senders", "each.is_open", "False"),
    Mutant("what any callback wrote is an output",
           "../world/test_callbacks.py::test_a_hit_restores_nothing_that_anothers_callback_wrote",
           "deps/world/files.py", "def _written", "touch.by_a_callback", "False"),
    always_holds("output", effects("of_items_that_write_one_file_the_last_wins")),
    always_holds("leaves", case("the draws after a call that seeds")),
    always_holds("refreshed",
                 "../cache/test_controls.py::test_a_refresh_reaches_the_functions_that_call_it"),
    always_holds("pickle", "../cache/test_pickles.py"),
    Mutant("pickles: the bytes are not checked", "../cache/test_pickles.py", "formats/registry.py",
           "def decode_bytes", "object_id(data) in pickles", "True"),
    Mutant("pickles: a team's store is trusted", "../cache/test_pickles.py", "core/artifact.py",
           "def _unpickle", " and not each.st_mode & 0o022", ""),
    Mutant("results: a changed array passes for the stored one", "../cache/test_writable.py",
           "core/provenance/origins.py", "def member_of",
           "memory_maps.is_unchanged(owner)", "True"),
    Mutant("unseen: a result is reused", case("it reads the clock"), "cache/lookup.py",
           "def _admitted", "self.judge.barred(variant)", "()"),
    Mutant("vouching: a stranger's result writes", "../teams/test_vouching.py", "cache/judge.py",
           "def _completed", "due and not is_vouched()", "False"),
    Mutant("vouching: a stranger's result asks a server",
           remote("a_strangers_facts_may_name_only_hosts_that_the_call_does"), "cache/judge.py",
           "def _refusal_to_ask", "not places or is_vouched()", "True"),
    Mutant("vouching: an output leaves its place", "../teams/test_vouching.py", "cache/effects.py",
           "def obstacle", "not it.stays_in_its_place", "False"),
    Mutant("vouching: an output's bytes are not checked", "../teams/test_vouching.py",
           "cache/effects.py", "def _copy", "hasher.hexdigest() != written.id", "False"),
    Mutant("chunks: a frame is not checked",
           mirror("partial_reads", "a_damaged_chunk_fails_its_own_range_and_makes_the_ref_a_miss"),
           "mirror/chunks/recipes.py", "class Piece", " and self.chunk.has(content)", ""),
    Mutant("chunks: a kept chunk is not checked",
           mirror("partial_reads", "a_chunk_that_is_damaged_in_the_cache_is_fetched_again"),
           "mirror/chunks/reading.py", "def gather", " and piece.chunk.has(content)", ""),
    Mutant("chunks: a file's range is not checked", mirror("packs", "local_damage_is_not_packed"),
           "mirror/chunks/cutting.py", "def content_of", " if self.has(content) else None", ""),
    Mutant("chunks: the whole is not checked",
           mirror("hostile_chunks", "a_recipe_of_another_object_is_caught_by_the_id"),
           "mirror/read/download.py", "def _assemble", "file.id != id", "False"),
    Mutant("chunks: a frame may hold any size", FORGERIES,
           "mirror/chunks/frames.py", "def decode", "(body) <= limit:", "(body):"),
    Mutant("chunks: a frame may be of any length", FORGERIES,
           "mirror/chunks/recipes.py", "def _parse_places", " <= size + 1", ""),
    Mutant("chunks: a base object is not checked at the commit",
           mirror("packs", "a_push_whose_base_is_pruned_meanwhile_sends_those_chunks_after_all"),
           "mirror/write/objects.py", "def holds_in", "return all(", "return True or all("),
    Mutant("chunks: a lost pack lends",
           mirror("packs", "nothing_is_borrowed_from_a_pack_that_is_lost"),
           "mirror/write/objects.py", "def _loans", " if loan.span.file not in lost", ""),
    Mutant("chunks: prune keeps no recipe's packs", BORROWED_PAGES,
           "mirror/upkeep/needs.py", "def usage", ", *frames.values())", ")"),
    Mutant("chunks: prune keeps no borrowed page", BORROWED_PAGES,
           "mirror/presence.py", "def spans_of", "*pieces.head.files.values(), ", ""),
    Mutant("chunks: a closed upload may move objects", mirror_race("upgrade-prune"),
           "mirror/upkeep/repack.py", "def edit_for", "token not in head.uploads", "False"),
    Mutant("chunks: a changed record is moved", mirror("packs", "repacking_does_not_undo_a_repair"),
           "mirror/upkeep/repack.py", "def edit_for", " and record.lies_as(old[id])", ""),
    Mutant("cache: a leased member is evicted",
           mirror("bounded_cache", "what_is_in_use_or_has_a_ref_is_never_evicted"),
           "local/cache.py", "def _scan", " and not probe.artifact(id)", ""),
    Mutant("cache: a download takes no room",
           mirror("bounded_cache", "the_least_recently_used_goes_first"),
           "mirror/read/download.py", "def _room_for", "self._to_cache and sizes", "False"),
    Mutant("pins: an overwrite drops an old store's flag",
           team("pins", "a_pinned_version_can_be_rolled_back_to_after_gc[store with a flag]"),
           "local/reftable/rows.py", "def move", "pin(txn, old)"),
    Mutant("pins: gc does not look again",
           team("pins", "a_ref_that_is_pinned_after_gc_has_planned_is_spared"),
           "local/gc/collect.py", "def _is_held", "bool(rows.pins(", "False and bool(rows.pins("),
    Mutant("trust: the id is not signed", tampered("altered"),
           "model/attestation.py", "def message", "{id}", ""),
    Mutant("trust: the name is not signed", tampered("moved from another name"),
           "model/attestation.py", "def message", "{name}", ""),
    Mutant("trust: the provenance is not signed", tampered("does not match"),
           "model/attestation.py", "def message", "{self.digest}", ""),
    Mutant("trust: any key will do",
           team("signatures", "a_strangers_ref_is_replaced_by_a_signers_build[folder]"),
           "core/trust.py", "def objection", "not signature.signer", "False"),
    Mutant("trust: an older version will do",
           team("signatures", f"{REPLAYED}[folder]"),
           "core/trust.py", "def _replayed", "time > signed and", "False and"),
    Mutant("trust: a signer without it follows a forged time",
           team("signatures", "a_signer_does_not_follow_a_forged_time[False]"),
           "mirror/write/commit.py", "def _is_believed", "is_signed_with(", "("),
    Mutant("trust: a folder is mapped",
           team("signatures", "a_mapped_array_cannot_be_changed_by_a_writer_of_the_mirror"),
           "mirror/repository.py", "def _is_fetched", " or self._trust is not None", ""),
    Mutant("trust: a list of chunks is believed",
           team("signatures", "a_forged_list_of_chunks_is_not_believed"),
           "core/resolver.py", "def checks_whole", " or self.settings.trust", ""),
    Mutant("lost files: a writer starts from what it knows",
           mirror("lost_files", f"{PURGED}[packed-the next one]"),
           "mirror/index/heads.py", "def find", "self._hint()",
           "self.known if self.known.number else self._hint()"),
    Mutant("lost files: a removed ref comes back",
           mirror("lost_files", "any_one_node_can_be_lost[packed-refs]"),
           "mirror/index/salvage.py", "def versions", "if number < latest:", "if False:"),
    Mutant("lost files: a doubtful version is served",
           mirror("lost_files", f"{NOT_SERVED}[packed-unrecorded]"),
           "mirror/index/fallback.py", "def _fill", " or key in doubtful", ""),
    Mutant("lost files: repair keeps a doubtful version",
           mirror("lost_files", f"{NOT_SERVED}[packed-unrecorded]"),
           "mirror/upkeep/mending.py", "def _refs", "doubtful |= doubts"),
    Mutant("lost files: a lost commit's files cast no doubt",
           mirror("lost_files", f"{HEADLESS}[plain-unlink-unlink]"),
           "mirror/index/heads.py", "def is_doubtful", " or self.is_overtaken", ""),
    Mutant("lost files: repair keeps what a lost commit replaced",
           mirror("lost_files", f"{HEADLESS}[plain-unlink-flip]"),
           "mirror/upkeep/mending.py", "def _refs", "later.get(text) != ref.id", "False"),
    Mutant("lost files: a live commit passes for a lost one",
           mirror("lost_files", "a_commit_under_way_is_not_taken_for_a_lost_one[plain]"),
           "mirror/index/__init__.py", "def _try", "self.heads.leave_hint(head)"),
    Mutant("lost files: a writer commits into a gap", GAP,
           "mirror/index/heads.py", "def find", "not for_reading or head", "head"),
    Mutant("lost files: a reader stops at a gap", GAP,
           "mirror/index/heads.py", "def find", " or head.generation != known", ""),
    Mutant("servers: an expired login passes for a missing file",
           mirror("web_servers", "a_server_that_withholds_missing_files_is_readable[None-403]"),
           "mirror/backends/retries.py", "def _means_missing", " and None in map(", " or map("),
    Mutant("turns: nobody waits",
           mirror("turns", "a_slow_commit_wins_beside_a_rival_that_never_rests"),
           "mirror/index/race.py", "def _is_open", "seen_for < head.turn", "False"),
    Mutant("seals: a hit checks only the size", WRITTEN_TO,
           "local/objects.py", "def check", " and seals.is_sealed(status, id)", ""),
    Mutant("seals: a writer reuses what was written to",
           "../local/test_seals.py::test_no_new_ref_shares_an_object_that_was_written_to",
           "local/objects.py", "def can_reuse", "seals.is_sealed(status, id)", "True"),
    Mutant("seals: a file is sealed under its writer",
           "../local/test_seals.py::test_an_object_that_is_open_for_writing_stays_unsealed",
           "local/seals.py", "def _matches", "not _has_writer(fd, path)", "True"),
    Mutant("seals: a push leaves what was written to",
           mirror("seals", "a_build_heals_an_object_that_was_written_to[large-mirror]"),
           "mirror/presence.py", "def lost_objects", " | _written_to(backend, records)", ""),
    Mutant("credentials: a description is stored in clear",
           team("credentials", "a_description_and_a_command_keep_no_credential"),
           "core/describe.py", "def freeze", "concealed(plain.text)", "plain.text"),
    Mutant("eviction: anything may go", eviction("only_what_can_be_built_again_is_evicted"),
           "local/gc/keeper.py", "def __init__", "is_automatic=True", "is_automatic=False"),
    Mutant("eviction: lost inputs go unnoticed",
           eviction("only_what_can_be_built_again_is_evicted"),
           "local/gc/appraisal.py", "def can_be_rebuilt", "_is_there(it)", "True"),
    Mutant("eviction: the network will answer again",
           eviction("a_result_from_the_network_stays_until_it_has_expired"),
           "local/gc/appraisal.py", "def can_be_rebuilt", "if is_remote and", "if False and"),
    Mutant("eviction: a running map loses its batches",
           eviction("a_map_that_is_larger_than_the_store_finishes"),
           "local/gc/plan.py", "def _is_held", "is_leased(call.lease)", "False"),
    Mutant("eviction: the shortest max_age counts",
           eviction("a_longer_max_age_keeps_its_results_from_gc"),
           "local/gc/appraisal.py", "def _max_ages", "max(age for", "min(age for"),
    Mutant("refresh: the first batch still wins",
           "../cache/test_controls.py::test_a_refresh_outranks_a_mirror_that_it_cannot_write",
           "core/batches/listing.py", "def rank", "return -refreshed", "pass"),
    Mutant("refresh: gc brings the old item back",
           "../cache/test_controls.py::test_eviction_never_brings_back_what_a_refresh_has_replaced",
           "local/gc/plan.py", "def plan", "self._keep_refreshed()"),
    Mutant("batches: each item has its batch's files",
           "../maps/test_batched.py::test_a_hit_puts_back_only_its_own_items_file",
           "maps/builder.py", "def _facts_of", "raise _SharedOutputs"),
]
# fmt: on
