import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { count, list, page, pathOf, rows, run, see, settle, view } from './harness.js';

const mix = pathOf('mix.data');
const oddName = String.raw`</script><img src=x onerror="document.title='run'"><!--&amp;\x1b[31m\xff`;

// The main thread's calls up to its first switch of stack, as "decode" lists them.
const changes = list('decode', mix, '--show', 'calls');
const { tid } = changes[0];
const calls = [];
const open = [];
for (const change of changes.filter((change) => change.tid === tid)) {
  if (change.function === 'mix') break;
  if (change.kind === 'return') Object.assign(open.pop(), { end: change.instructions, result: change.return });
  else calls.push(open[open.push({ ...change, start: change.instructions, stack: [change.function, ...open.at(-1)?.stack ?? []] }) - 1]);
}
const slowest = (name) => calls.filter((call) => call.function === name).sort((a, b) => (b.end - b.start) - (a.end - a.start));

const fact = (name) => page.locator(`[data-fact="${name}"]`).textContent();
const inView = async () => Number((await page.locator('.width').textContent()).replace(/\D/g, ''));

/** Waits for a call to be selected, and holds what is shown against it. */
async function expectCall(call) {
  await see('[data-fact="Starts after"]', new RegExp(`^${count(call.start)} `));
  assert.equal(await fact('Instructions'), count(call.end - call.start));
  assert.deepEqual((await page.locator('.stack li').allTextContents()).map((name) => (name === oddName ? 'odd' : name)),
    call.stack.map((name) => (name.startsWith('</script>') ? 'odd' : name)));
  if (call.args) {
    assert.equal(await fact('Arguments'), call.args.map((value) => JSON.stringify(value)).join(', '));
    assert.equal(await fact('Returns'), String(call.result));
  }
  await settle();
}

/** Returns where a place in the first thread is on the screen, at a depth. */
async function pointOf(at, depth, from, to) {
  const box = await page.locator('.timeline canvas').boundingBox();
  return [box.x + (at - from) / (to - from) * box.width, box.y + 32 + 26 + 18 * depth + 9];
}

/** Holds the table against "report". */
async function expectTable(path) {
  const want = new Map(list('report', path).map((cost) => [cost.function, [cost.self, cost.total, cost.calls].map(count)]));
  const table = await rows('.functions tbody tr');
  assert.equal(table.length, Math.min(want.size, 200));
  for (const cells of table.filter((cells) => cells.at(-2) !== oddName)) {
    assert.deepEqual(cells.slice(0, -2), want.get(cells.at(-2)).slice(0, cells.length - 2));
  }
}

test('the table equals the report, and sorts', async () => {
  await view('mix.data');
  const [stats] = list('decode', mix, '--show', 'stats');
  await see('.summary', `${count(stats.instructions)} instructions`);
  await page.getByRole('tab', { name: 'Functions' }).click();
  await expectTable(mix);
  await page.getByRole('button', { name: 'Calls', exact: true }).click();
  const sorted = (await rows('.functions tbody tr')).map((cells) => Number(cells[2].replaceAll(',', '')));
  assert.deepEqual(sorted, sorted.toSorted((a, b) => b - a));
});

test('search steps through calls, slowest first', async () => {
  await page.keyboard.press('t');
  await page.keyboard.press('/');
  await page.keyboard.type('step');
  await page.keyboard.press('Enter');
  const want = slowest('step');
  await expectCall(want[0]);
  await page.keyboard.press('n');
  await expectCall(want[1]);
  await see('.counter', /^2 of \d+$/);
  assert.deepEqual((await rows('.hits tbody tr')).slice(0, 2).map((cells) => cells[1]), want.slice(0, 2).map((call) => count(call.end - call.start)));
});

test('the address brings the view back', async () => {
  const second = slowest('step')[1];
  await page.waitForURL(new RegExp(`call=0,${second.start},`));
  const [width, { hash }] = [await inView(), new URL(page.url())];
  await view('mix.data', hash);
  await expectCall(second);
  assert.ok(Math.abs(await inView() - width) <= 1);
});

test('keys and the wheel zoom, and a click selects a call', async () => {
  await page.keyboard.press('0');
  await settle();
  const whole = await inView();
  await page.mouse.move(300, 150);
  await page.keyboard.press('w');
  await settle();
  const closer = await inView();
  await page.keyboard.down('Control');
  await page.mouse.wheel(0, -120);
  await page.keyboard.up('Control');
  await page.waitForFunction((text) => !document.querySelector('.width').textContent.startsWith(text), count(closer));
  assert.ok(whole > closer && closer > await inView());

  const leaves = calls.filter((call) => call.function === 'leaf');
  const leaf = leaves[20_000];
  const [from, to] = [leaf.start - 40, leaf.start + 60];
  await page.evaluate((hash) => { location.hash = hash; }, `#axis=instructions&view=${from},${to}&call=0,${leaf.start},0`);
  await see('.stack ol', /^_start$/);
  await settle();
  await see('.exact', 'every call');
  await page.mouse.click(...await pointOf(leaf.start + 1, leaf.depth, from, to));
  await expectCall(leaf);

  const all = run('decode', mix, '--show', 'addresses', '--tid', String(tid)).split('\n', leaf.end);
  await see('.code .source', /^work\.c:14$/);
  assert.deepEqual(await page.locator('.code .addr').allTextContents(), all.slice(leaf.start).map((addr) => `0x${addr}`));

  await page.keyboard.press('ArrowRight');
  await expectCall(leaves[20_001]);
  await page.keyboard.press('ArrowUp');
  const step = calls.findLast((call) => call.function === 'step' && call.start < leaf.start);
  await expectCall(step);
  await page.keyboard.press('ArrowDown');
  await expectCall(leaves.find((call) => call.start > step.start));
});

test('a range has its own flame graph and table', async () => {
  await page.keyboard.press('ArrowUp');
  await see('.facts h2', 'step');
  const [instructions, rounds] = [await fact('Instructions'), parseInt(await fact('Arguments'))];
  await page.keyboard.press('m');
  await see('.range', `: ${instructions} instructions`);
  assert.equal((await rows('.functions tbody tr')).find((cells) => cells[3] === 'leaf')[2], count(rounds));
  await page.locator('.flame .surface').press('ArrowDown');
  await see('.flame .status', `_start · work · ${instructions} instructions (100.0%)`);

  await page.mouse.move(200, 65);
  await page.mouse.down();
  await page.mouse.move(420, 65);
  await page.mouse.up();
  await see('.range', /: \d\d instructions/);
  await settle();
});

test('search takes what --function does', async () => {
  await view('mix.data');
  await page.keyboard.press('/');
  await page.keyboard.type('s?e[p]');
  await page.keyboard.press('Enter');
  await page.waitForFunction(() => document.activeElement?.tagName !== 'INPUT');
  assert.equal(await page.getByRole('combobox').inputValue(), 'step');
});

test('a crash recording opens at the crash, and shows its gap', async () => {
  await view('crash.data');
  await see('[role=tab][aria-selected=true]', 'Crash');
  await see('#panel-crash', /killed by SIGSEGV[^]*#0 +follow/);
  await see('.facts h2', 'follow');
  // It crashes right after a call, whose instruction is the last of its own.
  const own = run('decode', pathOf('crash.data'), '--show', 'addresses', '--function', 'follow', '--depth', '1').trim().split('\n');
  await see('.code tr:last-child', 'step');
  assert.deepEqual(await page.locator('.code .addr').allTextContents(), own.map((addr) => `0x${addr}`));
  await page.keyboard.press('0');
  await see('.key.gap', 'gap');
  await see('#panel-notes', 'The trace has 1 gap');
  await page.emulateMedia({ colorScheme: 'dark' });
  await page.waitForFunction(() => getComputedStyle(document.body).backgroundColor === 'rgb(20, 24, 31)');
  await settle();
});

test('names stay text, in the viewer and in a report', async () => {
  const report = pathOf('report.html');
  run('report', mix, '-o', report);
  for (const load of [() => view('mix.data'), () => page.goto(pathToFileURL(report).href)]) {
    await load();
    await page.getByLabel('Find a function').fill('onerror');
    assert.deepEqual((await rows('.functions tbody tr')).map((cells) => cells[3]), [oddName]);
    assert.equal(await page.locator('img').count(), 0);
    assert.equal(await page.title(), 'mix.data · backtrail');
    await settle();
  }
  await page.getByLabel('Find a function').fill('');
  await expectTable(mix);
  await page.locator('.flame canvas').hover({ position: { x: 20, y: 27 } });
  await see('.tooltip', /generate|_start/);
});

test('a sampled profile has the flame graph and the table', { skip: !existsSync(pathOf('profile.data')) }, async () => {
  const report = pathOf('profile.html');
  run('report', pathOf('profile.data'), '--format', 'html', '-o', report);
  for (const load of [() => view('profile.data'), () => page.goto(pathToFileURL(report).href)]) {
    await load();
    await see('.summary', 'samples in 1 thread');
    await expectTable(pathOf('profile.data'));
    await settle();
  }
});
