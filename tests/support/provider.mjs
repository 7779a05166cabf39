// An OpenID provider on loopback: node provider.mjs PACKAGE_FOLDER PORT ACCOUNTS_FILE
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [folder, port, accountsFile] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${folder}/lib/index.js`));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

// To a browser, localhost is another site than the node's 127.0.0.1.
const provider = new Provider(`http://localhost:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()], long: { sameSite: "lax" } },
  claims: { email: ["email"], profile: ["name", "preferred_username", "groups", "realm"] },
  features: { devInteractions: { enabled: false }, registration: { enabled: true } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ ...JSON.parse(readFileSync(accountsFile))[sub], sub }),
  }),
});
const answer = provider.callback();

async function signInPage(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><input name="subject"><button>Go</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("subject");
  let result = { error: "access_denied" };
  if (accountId) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  await provider.interactionFinished(request, response, result);
}

createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? signInPage : answer)(request, response),
).listen(port, "127.0.0.1");
process.stdin.on("end", process.exit).resume(); // it ends with the tests
