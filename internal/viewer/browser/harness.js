// Go's TestViewer makes the recordings, and names them and the programs in the environment.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { after } from 'node:test';
import { chromium } from 'playwright-core';

const { BACKTRAIL, CHROMIUM, RECORDINGS } = process.env;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ['--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking', '--disable-component-update', '--disable-sync'],
});
const page = await browser.newPage({ viewport: { width: 1100, height: 760 } });
page.setDefaultTimeout(30_000);

/** @type {string[]} errors, refusals by the security policy, and requests to elsewhere */
const faults = [];
page.on('pageerror', (error) => faults.push(error.stack));
page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));
page.on('request', (request) => /^(http:\/\/127\.0\.0\.1:|file:)/.test(request.url()) || faults.push(request.url()));

const servers = new Map();
after(async () => {
  await browser.close();
  for (const { server } of servers.values()) server.kill();
});

export { page };

/** @param {string} name */
export const pathOf = (name) => join(RECORDINGS, name);

/** @param {string[]} args */
export const run = (...args) => execFileSync(BACKTRAIL, args, { encoding: 'utf8', maxBuffer: 1 << 28, stdio: ['ignore', 'pipe', 'ignore'] });

/** @param {string[]} args */
export const list = (...args) => run(...args, '--json').trim().split('\n').map((line) => JSON.parse(line));

/**
 * Opens a recording afresh.
 * @param {string} name
 */
export async function view(name, fragment = '') {
  if (!servers.has(name)) {
    const server = spawn(BACKTRAIL, ['view', pathOf(name)], { stdio: ['ignore', 'pipe', 'ignore'] });
    servers.set(name, { server, url: String(await once(server.stdout, 'data')).trim() });
  }
  await page.goto('about:blank');
  await page.goto(servers.get(name).url + fragment);
  await settle();
}

/** Waits until the page has nothing left to ask for or draw. */
export async function settle() {
  await page.waitForFunction(() => document.querySelector('main') && !document.querySelector('[aria-busy=true]'));
  assert.deepEqual(faults.splice(0), []);
  assert.equal(await page.locator('.banner').count(), 0);
}

/** @param {number} n */
export const count = (n) => n.toLocaleString('en-US');

/**
 * Returns the cells of each row of a table.
 * @param {string} selector
 */
export const rows = (selector) => page.locator(selector).evaluateAll((all) => all.map((row) =>
  [...row.cells].map((cell) => (cell.firstElementChild ?? cell).textContent)));

/**
 * Waits for a text, which may be part of an element's.
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
export const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor({ state: 'attached' });
