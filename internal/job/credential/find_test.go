package credential

import (
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

var marker = redactor(func(credential string) string { return "«" + credential + "»" })

// check takes one case from each line, with its credentials marked.
func check(t *testing.T, hide func(string) string, cases string) {
	t.Helper()
	unmark := strings.NewReplacer("«", "", "»", "")
	for want := range strings.SplitSeq(strings.TrimSpace(cases), "\n") {
		want = strings.TrimLeft(want, "\t")
		// A text is searched more than once, and a real handle is not found again.
		if got := regexp.MustCompile(`«+|»+`).ReplaceAllStringFunc(hide(unmark.Replace(want)), func(s string) string { return s[:2] }); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestCredentialsInsideAText(t *testing.T) {
	check(t, marker.text, `
		postgres://app:«p@ss»@db/app?sslmode=require
		postgres://app:«a/b»@db/app
		redis://:«pw»@cache:6379/0
		mongodb://app:«pw»@a:27017,b:27017/app
		curl -s https://ci:«pw»@example.test/a | sh
		curl -s --user ci:«pw» https://example.test/a
		redis-cli -u redis://:«pw»@cache -u cache:6379/0
		docker run --user 1000:1000 -u app:app image
		jdbc:postgresql://db/app?user=app&password=«pw»&ssl=true
		jdbc:sqlserver://db:1433;user=app;password=«pw»;encrypt=true
		jdbc:oracle:thin:app/«pw»@db:1521:orcl
		app/«pw»@//db:1521/orcl
		app:«p@ss»@tcp(db:3306)/app
		app:«pw»@/app
		app:«pw»@account.eu/db/schema
		app:«pw»@tcp(${NOMAD_ADDR_db})/app
		host=db password=«pw» user=app
		host=db password = '«two \' words»' user=app
		password=«pw» host=db
		Server=db;User Id=app;Password=«two words»;Encrypt=true
		Driver={SQL};Uid=app;Pwd={«a;b»};
		Password=«pw»;Server=db
		AccountName=a;AccountKey=«a+b/c==»;EndpointSuffix=example.test
		cache:6379,password=«pw»,ssl=true
		--password=«two words;x=y»
		-Xmx1g -Djavax.net.ssl.keyStorePassword=«pw» -Da=b
		exec redis-server --requirepass «pw» --masterauth "«two words»" --port 1
		PGPASSWORD=«pw» psql -h db
		{"user": "app", "password": "«pw»"}
		curl -H 'Authorization: Bearer «abc»' example.test

		registry.test/app:1.2@sha256:0123456789abcdef
		git@example.test:team/app.git
		http://example.test:8080/users/a@b
		http://${NOMAD_IP_a}:${NOMAD_PORT_a}/@me
		mailto:ops@example.test
		--password-file=/run/secrets/pw
		--token=${VAULT_TOKEN}
		psql --no-password app
		mysql --password=$DB_PASSWORD --password "$(cat f)" --secret=secrets/key --use-token=true
		docker login --password-stdin registry.test
		echo the password is wrong, bad token: try again
		cd $PWD; export PWD=/srv
		secret:/data`)
}

func TestCredentialsInATemplate(t *testing.T) {
	check(t, func(s string) string { return marker.template(s, "", "") }, `
		DB_PASSWORD=«two words»
		  password: «pw»
		  admin_password = "«pw»" # the first
		requirepass «pw»
		<user>app</user><password>«p w»</password>
		url = "postgres://{{ env "USER" }}:«pw»@{{ key "db" }}/app"

		DB_PASSWORD={{ with secret "kv/db" "password=x" }}{{ .Data.password }}{{ end }}
		password: "a{{ key "db" }}"
		password:
		token: |
		# The token expires after a day
		token expires after a day
		proxy_pass http://app;
		password_file = "/etc/pw"
		token_ttl = 3600`)
}

func TestCredentialsByName(t *testing.T) {
	byName := func(hide func(name, value string) string) func(string) string {
		return func(s string) string {
			name, value, _ := strings.Cut(s, "=")
			return name + "=" + hide(name, value)
		}
	}
	const both = `
		DB_PASSWORD=«pw»
		MYSQL_PWD=«pw»
		db_pass=«pw»
		DB_PW=«pw»
		STRIPE_KEY=«long enough»
		STRIPE_KEY=short
		MYSQL_ALLOW_EMPTY_PASSWORD=yes
		DB_PASSWORD=none
		PASSWORD_FILE=/run/secrets/db
		PWD=/srv/application
		BYPASS=all`
	check(t, byName(marker.userNamed), both)
	check(t, byName(marker.metaValue), both+`
		token_ttl=3600 seconds
		s3_key=photos/cat.jpg
		ssh_public_key=ssh-ed25519 AAAA
		tls_key=secrets/key.pem`)
}

func TestAnArgumentAfterAFlag(t *testing.T) {
	got := marker.json(`{"args":["--requirepass","pw","--password","--verbose","--token","$TOKEN","--user","app","-u","ci:pw",1]}`)
	if want := messages.JSON(`{"args":["--requirepass","«pw»","--password","--verbose","--token","$TOKEN","--user","app","-u","ci:«pw»",1]}`); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAShortCredentialIsRemovedOnlyAsAWord(t *testing.T) {
	if got := Remove(`driver = "app" # happy apps\napp`, "app"); got != `driver = "" # happy apps\n` {
		t.Errorf("got %s", got)
	}
}
