-- Each step of a worker is one call, so a worker that freezes holds no lock. Each is safe to repeat, since a
-- connection may break after the commit and before the answer.

CREATE FUNCTION forkagent.enqueue(the_job text) RETURNS bigint LANGUAGE sql AS $$
    SELECT count(forkagent_dbos.enqueue_workflow(
        'item', 'items', ARRAY[to_json(job), to_json(number)],
        workflow_id => workflow, app_version => '1', application_name => 'forkagent',
        priority => number  -- so a new job does not wait behind all of a long one
    ))
    FROM forkagent.items WHERE job = the_job AND status = 'queued'
$$;

-- Take an item from whoever had it. No row if it has ended, or if DBOS has since given it to another worker.
CREATE FUNCTION forkagent.claim(the_job text, the_item int, the_worker text)
RETURNS TABLE (item text, attempt int, records int, taken_over boolean, session text, cancelled boolean)
LANGUAGE sql AS $$
    WITH claimed AS (
        UPDATE forkagent.items i
        SET status = 'running', worker = the_worker, attempt = i.attempt + 1, started = now()
        WHERE job = the_job AND number = the_item AND ended IS NULL AND EXISTS (
            SELECT FROM forkagent_dbos.workflow_status w
            WHERE w.workflow_uuid = i.workflow AND w.executor_id = the_worker AND w.status = 'PENDING'
            FOR SHARE
        )
        RETURNING i.*
    ), freed AS (
        DELETE FROM forkagent.leases l USING claimed c WHERE l.job = c.job AND l.item = c.number
    )
    SELECT c.item, c.attempt, c.records, was.status = 'running', j.session, j.cancelled
    FROM claimed c JOIN forkagent.items was USING (job, number) JOIN forkagent.jobs j ON j.id = c.job
$$;

-- Store records, and turn the leases of the calls that they bill into spending. False if the item is lost.
CREATE FUNCTION forkagent.append(
    the_job text, the_item int, the_attempt int, earlier int, lines text[], stages int[], released text[],
    new_usage jsonb, new_cost float8, new_spent float8
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    was forkagent.items;
BEGIN
    SELECT * INTO was FROM forkagent.items
    WHERE job = the_job AND number = the_item AND attempt = the_attempt AND ended IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF was.records = earlier AND cardinality(lines) > 0 THEN
        INSERT INTO forkagent.records (job, item, seq, stage, worker, record)
        SELECT the_job, the_item, earlier + n, stage, was.worker, line
        FROM unnest(lines, stages) WITH ORDINALITY AS given (line, stage, n);
        UPDATE forkagent.items
        SET records = earlier + cardinality(lines), stage = stages[cardinality(stages)],
            usage = new_usage, cost_usd = new_cost, spent = new_spent, changed = pg_current_xact_id()
        WHERE job = the_job AND number = the_item;
        UPDATE forkagent.jobs SET spent = spent + new_spent - was.spent WHERE id = the_job AND new_spent <> was.spent;
    END IF;
    DELETE FROM forkagent.leases WHERE id = ANY (released);
    RETURN true;
END $$;

CREATE FUNCTION forkagent.finish(
    the_job text, the_item int, the_attempt int, new_status text, new_reason text, new_answer text
) RETURNS void LANGUAGE sql AS $$
    WITH finished AS (
        UPDATE forkagent.items
        SET status = new_status, reason = new_reason, answer = new_answer, ended = now(),
            changed = pg_current_xact_id()
        WHERE job = the_job AND number = the_item AND attempt = the_attempt AND ended IS NULL
        RETURNING job, number
    )
    DELETE FROM forkagent.leases l USING finished f WHERE l.job = f.job AND l.item = f.number
$$;

-- A place among the job's calls at once, and a share of its budget. The rule for the share is that of a local map.
CREATE FUNCTION forkagent.lease(
    the_job text, the_item int, the_attempt int, ticket text, wanted_slots int, fewest float8, most float8,
    greedy boolean, OUT verdict text, OUT amount float8
) LANGUAGE plpgsql AS $$
DECLARE
    state record;
    unspent float8;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('forkagent job ' || the_job, 0));
    -- One statement, so that a call is seen either as leased or as spent.
    SELECT j.budget, j.spent, j.concurrency, i.worker, l.* INTO state
    FROM forkagent.items i JOIN forkagent.jobs j ON j.id = i.job, (
        SELECT coalesce(sum(slots), 0) AS slots, coalesce(sum(dollars), 0) AS dollars
        FROM forkagent.leases WHERE job = the_job AND id <> ticket
    ) l
    WHERE i.job = the_job AND i.number = the_item AND i.attempt = the_attempt AND i.ended IS NULL;
    unspent := state.budget - state.spent;
    IF NOT FOUND THEN
        verdict := 'lost';
    ELSIF unspent < fewest THEN
        verdict := 'spent';
        amount := state.spent;
    ELSIF unspent - state.dollars < fewest OR state.slots + wanted_slots > state.concurrency THEN
        verdict := 'wait';
    ELSE
        verdict := 'granted';
        amount := least(most, unspent - state.dollars);
        IF NOT greedy THEN
            amount := greatest(least(amount, unspent / state.concurrency), fewest);
        END IF;
        INSERT INTO forkagent.leases VALUES (ticket, the_job, the_item, state.worker, wanted_slots, amount)
        ON CONFLICT (id) DO UPDATE SET dollars = amount;
    END IF;
END $$;

-- The seconds for which a prefix stays cached; 0 if the caller is to write it; null while another worker does.
CREATE FUNCTION forkagent.stagger(the_digest bytea, the_worker text, the_ticket text)
RETURNS float8 LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO forkagent.prefixes AS p VALUES (the_digest, the_worker, the_ticket, now() + interval '5 minutes')
    ON CONFLICT (digest) DO UPDATE SET writer = the_worker, ticket = the_ticket, until = excluded.until
    WHERE p.until < now() + interval '5 seconds' OR p.writer = the_worker;
    IF FOUND THEN
        RETURN 0;
    END IF;
    RETURN (
        SELECT extract(epoch FROM until - now()) FROM forkagent.prefixes WHERE digest = the_digest AND writer IS NULL
    );
END $$;

-- Say that a worker lives, and list the items that it still holds.
CREATE FUNCTION forkagent.beat(the_worker text, its_slots int)
RETURNS TABLE (job text, number int, attempt int, cancelled boolean) LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'off', true);  -- a slow disk must not make it seem dead
    INSERT INTO forkagent.workers VALUES (the_worker, its_slots, now()) ON CONFLICT (id) DO UPDATE SET seen = now();
    SELECT i.job, i.number, i.attempt, j.cancelled FROM forkagent.items i JOIN forkagent.jobs j ON j.id = i.job
    WHERE i.worker = the_worker AND i.status = 'running'
$$;

-- Free what silent workers hold, and list those whose workflows DBOS must hand to others.
CREATE FUNCTION forkagent.reap(silence interval) RETURNS SETOF text LANGUAGE sql AS $$
    WITH silent AS (
        SELECT id, seen, EXISTS (
            SELECT FROM forkagent_dbos.workflow_status w WHERE w.status = 'PENDING' AND w.executor_id = id
        ) AS busy
        FROM forkagent.workers WHERE greatest(seen, pg_postmaster_start_time()) < now() - silence OR seen = 'epoch'
    ), leases AS (
        DELETE FROM forkagent.leases WHERE worker IN (SELECT id FROM silent)
    ), prefixes AS (
        DELETE FROM forkagent.prefixes WHERE writer IN (SELECT id FROM silent) OR until < now()
    ), forgotten AS (
        DELETE FROM forkagent.workers
        WHERE id IN (SELECT id FROM silent WHERE NOT busy AND seen < now() - interval '1 day')
    )
    SELECT id FROM silent WHERE busy
$$;
